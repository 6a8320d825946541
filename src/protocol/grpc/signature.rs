//! Whose a call is. Its signature covers only a date of the client's choosing, so anyone who sees it can repeat it.

use hyper::HeaderMap;
use ring::hmac;

use crate::model::Secret;

/// The access key, and a test of the signature. Python's SDK sends an empty key when it has none.
pub fn proof(headers: &HeaderMap) -> Option<(&str, impl Fn(&Secret) -> bool)> {
    let (_scheme, parts) = headers.get("authorization")?.to_str().ok()?.split_once(' ')?;
    let part = |name| parts.split(',').find_map(|part| part.trim().strip_prefix(name));
    // Some SDKs add a region and a service behind the key.
    let key = part("Credential=")?.split('/').next().filter(|key| !key.is_empty())?;
    let (signature, date) = (const_hex::decode(part("Signature=")?).ok()?, headers.get("x-mq-date-time")?);
    Some((key, move |secret: &Secret| {
        let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, secret.expose().as_bytes());
        hmac::verify(&key, date.as_bytes(), &signature).is_ok()
    }))
}

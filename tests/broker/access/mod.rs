//! Users, grants and TLS. `tools/interop` tries the stock clients' logins.

mod grants;
mod logins;
mod tls;
mod users;

use halfpipe::client::{Client, Error, ErrorCode, Grant, Options, Secret, Security};

use crate::support::Broker;

fn secret_of(user: &str) -> String {
    format!("the secret of {user}")
}

async fn log_in(broker: &Broker, user: &str) -> Client {
    try_log_in(broker, user, &secret_of(user)).await.unwrap()
}

async fn try_log_in(broker: &Broker, user: &str, secret: &str) -> Result<Client, Error> {
    let security = Security::default().login(user, secret).unwrap();
    Client::connect_securely(broker.native.to_string(), Options::default(), security).await
}

fn grants(text: &str) -> Vec<Grant> {
    text.split_whitespace().map(|grant| grant.parse().unwrap()).collect()
}

/// Adds the admin `root`, and returns its connection.
async fn with_users(broker: &Broker, users: &[(&str, &str)]) -> Client {
    let secret = |user| Secret::new(&secret_of(user)).unwrap();
    broker.connect().await.add_user("root", &secret("root"), &[Grant::Admin]).await.unwrap();
    let root = log_in(broker, "root").await;
    for (name, text) in users {
        root.add_user(name, &secret(name), &grants(text)).await.unwrap();
    }
    root
}

fn code<T>(result: Result<T, Error>) -> Option<ErrorCode> {
    result.err().map(|error| error.code().unwrap_or_else(|| panic!("{error}")))
}

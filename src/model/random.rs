/// For challenges, salts and secrets, which nobody may guess.
pub fn random_bytes() -> [u8; 16] {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the kernel has given random numbers before");
    bytes
}

//! Password hashes: argon2id for new passwords, and RabbitMQ's for imported ones.

use argon2::Argon2;
use argon2::password_hash::{PasswordHash, PasswordHasher, PasswordVerifier, SaltString};
use serde::{Deserialize, Serialize};
use sha2::Digest;
use subtle::ConstantTimeEq;

const RABBIT_SALT_BYTES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RabbitHash {
    Sha256,
    Sha512,
    Md5,
}

impl RabbitHash {
    /// The salt, and then the digest of the salt and the password.
    fn salted(self, salt: &[u8], password: &[u8]) -> Vec<u8> {
        let input = [salt, password].concat();
        match self {
            Self::Sha256 => [salt, &sha2::Sha256::digest(input)].concat(),
            Self::Sha512 => [salt, &sha2::Sha512::digest(input)].concat(),
            Self::Md5 => [salt, &md5::Md5::digest(input)].concat(),
        }
    }
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Password {
    /// No password works. The user can log in only by certificate.
    None,
    /// In the PHC string format.
    Argon2(String),
    /// What RabbitMQ's `password_hash` decodes to.
    Rabbit(RabbitHash, Vec<u8>),
}

impl Password {
    /// Takes tens of milliseconds and 19 MiB, so it is never called on a shard.
    pub fn hash(password: &[u8]) -> Self {
        let salt = SaltString::encode_b64(&random::<16>()).expect("16 bytes are a valid salt");
        let hash = Argon2::default().hash_password(password, &salt).expect("the default parameters are valid");
        Self::Argon2(hash.to_string())
    }

    /// For a password that is no secret.
    pub fn quick_hash(password: &[u8]) -> Self {
        Self::Rabbit(RabbitHash::Sha256, RabbitHash::Sha256.salted(&random::<RABBIT_SALT_BYTES>(), password))
    }

    pub(super) fn is_slow(&self) -> bool {
        matches!(self, Self::Argon2(_))
    }

    pub fn verify(&self, password: &[u8]) -> bool {
        match self {
            Self::None => false,
            Self::Argon2(hash) => PasswordHash::new(hash)
                .is_ok_and(|hash| is_affordable(&hash) && Argon2::default().verify_password(password, &hash).is_ok()),
            Self::Rabbit(kind, salted) => {
                salted.get(..RABBIT_SALT_BYTES).is_some_and(|salt| kind.salted(salt, password).ct_eq(salted).into())
            }
        }
    }
}

/// An imported hash names its own cost, which must not be all the memory or minutes of time.
fn is_affordable(hash: &PasswordHash<'_>) -> bool {
    argon2::Params::try_from(hash).is_ok_and(|cost| cost.m_cost() <= 256 << 10 && cost.t_cost() <= 16)
}

impl std::fmt::Debug for Password {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("(hidden)")
    }
}

pub(super) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}

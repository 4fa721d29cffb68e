use std::fmt;
use std::str::FromStr;

use data_encoding::{HEXLOWER, HEXLOWER_PERMISSIVE};
use sha2::{Digest as _, Sha256};

use crate::BadName;
use crate::text_form::serde_as_text;

macro_rules! hex_bytes {
    ($(#[$meta:meta])* $name:ident, $len:literal, $rule:literal) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name([u8; $len]);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(HEXLOWER.encode_mut_str(&self.0, &mut [0; 2 * $len]))
            }
        }

        impl FromStr for $name {
            type Err = BadName;

            fn from_str(text: &str) -> Result<Self, BadName> {
                let mut bytes = [0; $len];
                let is_hex =
                    text.len() == 2 * $len && HEXLOWER_PERMISSIVE.decode_mut(text.as_bytes(), &mut bytes).is_ok();
                if is_hex { Ok(Self(bytes)) } else { Err(BadName($rule)) }
            }
        }

        serde_as_text!($name);
    };
}

hex_bytes!(
    /// A SHA-256 digest.
    Digest, 32, "a hash is 64 hexadecimal digits"
);
hex_bytes!(
    /// The start of the policy's digest. It labels a version; it is not what an approval is bound to.
    PolicyVersion, 8, "a policy version is 16 hexadecimal digits"
);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// Hashes a list. Each part's length goes in first, so `["ab", "c"]` and `["a", "bc"]` differ.
    pub fn of_parts(parts: &[&str]) -> Self {
        let mut hasher = Sha256::new();
        for part in parts {
            hasher.update((part.len() as u64).to_be_bytes());
            hasher.update(part);
        }
        Self(hasher.finalize().into())
    }

    /// The next link of a chain: SHA-256 of this digest's 32 bytes followed by `bytes`.
    #[must_use]
    pub fn chain(&self, bytes: &[u8]) -> Self {
        Self(Sha256::new().chain_update(self.0).chain_update(bytes).finalize().into())
    }
}

impl From<Digest> for PolicyVersion {
    fn from(digest: Digest) -> Self {
        Self(std::array::from_fn(|index| digest.0[index]))
    }
}

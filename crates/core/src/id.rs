//! One type for each kind of identifier, checked when it is made.

use std::fmt;
use std::str::FromStr;

use compact_str::{CompactString, format_compact};

use crate::Timestamp;
use crate::text_form::serde_as_text;

/// The name of a tool, rule, backend or exception. These come from the policy file, never from a model.
pub type Name = CompactString;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadName(pub(crate) &'static str);

/// Crockford's base 32, which sorts as the numbers do.
const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
const ENCODED_LEN: usize = 26;

fn write_id(prefix: &str, value: u128, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let digits: [u8; ENCODED_LEN] =
        std::array::from_fn(|place| ALPHABET[(value >> (5 * (ENCODED_LEN - 1 - place))) as usize & 31]);
    f.write_str(prefix)?;
    f.write_str(std::str::from_utf8(&digits).map_err(|_| fmt::Error)?)
}

fn read_id(prefix: &str, text: &str) -> Option<u128> {
    let digits = text.strip_prefix(prefix).filter(|digits| digits.len() == ENCODED_LEN)?;
    digits.bytes().try_fold(0u128, |value, digit| {
        Some(value.checked_mul(32)? | ALPHABET.binary_search(&digit).ok()? as u128)
    })
}

macro_rules! ordered_id {
    ($(#[$meta:meta])* $name:ident, $prefix:literal) => {
        $(#[$meta])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(u128);

        impl $name {
            /// The time leads, so ids sort by age and new rows land at the end of their index.
            /// The low 80 bits of `unique` follow it.
            pub fn new(time: Timestamp, unique: u128) -> Self {
                Self((u128::try_from(time.millis()).unwrap_or(0) << 80) | (unique & ((1 << 80) - 1)))
            }
        }

        impl From<$name> for Timestamp {
            fn from(id: $name) -> Self {
                Self::from_millis((id.0 >> 80) as i64)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write_id($prefix, self.0, f)
            }
        }

        impl FromStr for $name {
            type Err = BadName;

            fn from_str(text: &str) -> Result<Self, BadName> {
                read_id($prefix, text).map(Self).ok_or(BadName(concat!("expected an id such as ", $prefix, "01j…")))
            }
        }

        serde_as_text!($name);
    };
}

ordered_id!(ActionId, "act_");
ordered_id!(RunId, "run_");
ordered_id!(KeyId, "key_");
ordered_id!(SessionId, "ses_");
ordered_id!(UsageId, "use_");

impl UsageId {
    /// For the price of an action, which is reserved `now`.
    pub(crate) fn of_action(action: ActionId, now: Timestamp) -> Self {
        Self::new(now, action.0)
    }
}

macro_rules! checked_name {
    ($(#[$meta:meta])* $name:ident, $is_valid:expr, $rule:literal) => {
        $(#[$meta])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(CompactString);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl FromStr for $name {
            type Err = BadName;

            fn from_str(text: &str) -> Result<Self, BadName> {
                if $is_valid(text) { Ok(Self(text.into())) } else { Err(BadName($rule)) }
            }
        }

        serde_as_text!($name);
    };
}

fn is_word(text: &str) -> bool {
    text.len() <= 64
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
}

fn is_label(text: &str, most_bytes: usize) -> bool {
    (1..=most_bytes).contains(&text.len()) && text.trim() == text && !text.contains(char::is_control)
}

checked_name!(
    TenantId,
    is_word,
    "a tenant is 1 to 64 letters, digits, `_`, `-` or `.`, and starts with a letter or digit"
);
checked_name!(
    Role,
    |text: &str| is_word(text) && !text.contains(|letter: char| letter.is_ascii_uppercase()),
    "a role is 1 to 64 lower-case letters, digits, `_`, `-` or `.`, and starts with a letter or digit"
);
checked_name!(
    UserId,
    |text| is_label(text, 256),
    "a user is 1 to 256 bytes, with no control character and no space at either end"
);
checked_name!(
    /// The customer whom a run serves.
    Subject,
    |text| is_label(text, 256),
    "a subject is 1 to 256 bytes, with no control character and no space at either end"
);
checked_name!(
    /// A conversation. Its prefix says who chose it, so that an application's names cannot collide with ours.
    ThreadId,
    |text| is_label(text, 256 + NAMED.len()),
    "a thread is 1 to 256 bytes, with no control character and no space at either end"
);

const NAMED: &str = "app:";

impl TenantId {
    /// Owns the rows that belong to no tenant. It cannot be parsed, so no credential can name it.
    pub const SHARED: Self = Self(CompactString::const_new("*"));
    pub const DEFAULT: Self = Self(CompactString::const_new("default"));
}

impl Role {
    pub const APP: Self = Self(CompactString::const_new("app"));
    pub const AGENT: Self = Self(CompactString::const_new("agent"));
    pub const VIEWER: Self = Self(CompactString::const_new("viewer"));
    pub const ADMIN: Self = Self(CompactString::const_new("admin"));
    pub const APPROVER: Self = Self(CompactString::const_new("approver"));
}

impl ThreadId {
    pub fn named(name: &str) -> Result<Self, BadName> {
        name.parse::<Self>().and_then(|_| format!("{NAMED}{name}").parse())
    }

    pub fn of_run(run: RunId) -> Self {
        Self(format_compact!("{run}"))
    }

    pub fn of_key(key: KeyId) -> Self {
        Self(format_compact!("{key}"))
    }

    /// The name as the application gave it, or the id of the run or key that stands for the thread.
    pub fn name(&self) -> &str {
        self.given_name().unwrap_or(&self.0)
    }

    pub fn given_name(&self) -> Option<&str> {
        self.0.strip_prefix(NAMED)
    }

    /// The run whose own thread this is.
    pub fn own_run(&self) -> Option<RunId> {
        self.0.parse().ok()
    }

    /// Whether all of an agent key's unnamed runs share this thread, whichever customer they serve.
    pub fn is_shared_by_key(&self) -> bool {
        self.0.starts_with("key_")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn ids_round_trip_and_sort_as_text(a in 0..1i64 << 47, b in 0..1i64 << 47, x: u128, y: u128) {
            let (first, second) = (RunId::new(Timestamp::from_millis(a), x), RunId::new(Timestamp::from_millis(b), y));
            prop_assert_eq!(first.to_string().parse(), Ok(first));
            prop_assert_eq!(first.to_string().cmp(&second.to_string()), first.cmp(&second));
            prop_assert!(a >= b || first < second);
        }
    }

    #[test]
    fn an_id_of_another_kind_or_beyond_128_bits_is_refused() {
        let run = RunId::new(Timestamp::from_millis(1), 1).to_string();
        assert!(run.parse::<ActionId>().is_err());
        assert!(format!("run_{}", "z".repeat(26)).parse::<RunId>().is_err());
    }

    #[test]
    fn no_name_can_pose_as_a_reserved_one() {
        assert!("*".parse::<TenantId>().is_err());
        let key = KeyId::new(Timestamp::from_millis(1), 1);
        let named = ThreadId::named(&key.to_string()).unwrap();
        assert_ne!(named, ThreadId::of_key(key));
        assert!(!named.is_shared_by_key());
        assert!(ThreadId::named("").is_err());
    }
}

//! Ties a signature to the host that it logs in to.
//!
//! With `session-bind@openssh.com`, ssh shows its agent the host's signature on the session's id.
//! A login covers that same id, so it is of no use on any other connection. The messages are in
//! OpenSSH's `PROTOCOL.agent`, and in section 7 of RFC 4252.

use ring::signature::{self as schemes, RsaPublicKeyComponents, UnparsedPublicKey};
use ssh_encoding::Decode;
use ssh_key::public::{EcdsaPublicKey, KeyData};
use ssh_key::{Algorithm, HashAlg, Mpint, PublicKey, Signature};

const USERAUTH_REQUEST: u8 = 50;

/// Takes a length-prefixed string from the front of a message.
pub fn string(message: &mut &[u8]) -> Option<Vec<u8>> {
    Vec::decode(message).ok()
}

/// A session with a known host.
pub struct Binding {
    host_key: Vec<u8>,
    session: Vec<u8>,
}

impl Binding {
    /// Reads the body of an extension message, if it proves a session with a holder of one of `host_keys`.
    pub fn verify(mut message: &[u8], host_keys: &[PublicKey]) -> Option<Self> {
        let mut next = || string(&mut message);
        let (name, host_key, session, signature) = (next()?, next()?, next()?, next()?);
        let key = KeyData::decode(&mut &host_key[..]).ok()?;
        let signature = Signature::decode(&mut &signature[..]).ok()?;
        // The last byte is 1 for an agent that is being forwarded, which the host would use for other logins.
        let holds = name == b"session-bind@openssh.com"
            && message == [0]
            && host_keys.iter().any(|known| *known.key_data() == key)
            && is_signed(&key, &session, &signature)?;
        holds.then_some(Self { host_key, session })
    }

    /// Whether `data` is a request to log in to this session with `key`, and nothing more.
    pub fn covers(&self, key: &[u8], mut data: &[u8]) -> Option<bool> {
        let data = &mut data;
        let (session, kind, _user) = (string(data)?, u8::decode(data).ok()?, string(data)?);
        let (service, method, signs) = (string(data)?, string(data)?, u8::decode(data).ok()?);
        let (_algorithm, named) = (string(data)?, string(data)?);
        let is_to_host = match &method[..] {
            b"publickey" => true,
            b"publickey-hostbound-v00@openssh.com" => string(data)? == self.host_key,
            _ => false,
        };
        let is_login = (kind, signs) == (USERAUTH_REQUEST, 1) && service == b"ssh-connection";
        Some(is_login && is_to_host && session == self.session && named == key && data.is_empty())
    }
}

pub fn can_verify(key: &KeyData) -> bool {
    use EcdsaPublicKey::{NistP256, NistP384};
    matches!(
        key,
        KeyData::Ed25519(_) | KeyData::Rsa(_) | KeyData::Ecdsa(NistP256(_) | NistP384(_))
    )
}

fn is_signed(key: &KeyData, message: &[u8], signature: &Signature) -> Option<bool> {
    let mut bytes = signature.as_bytes();
    let verified = match (key, signature.algorithm()) {
        (KeyData::Ed25519(key), Algorithm::Ed25519) => {
            UnparsedPublicKey::new(&schemes::ED25519, key.0).verify(message, bytes)
        }
        (KeyData::Rsa(key), Algorithm::Rsa { hash: Some(hash) }) => {
            let scheme = match hash {
                HashAlg::Sha256 => &schemes::RSA_PKCS1_2048_8192_SHA256,
                _ => &schemes::RSA_PKCS1_2048_8192_SHA512,
            };
            let (n, e) = (key.n.as_positive_bytes()?, key.e.as_positive_bytes()?);
            RsaPublicKeyComponents { n, e }.verify(scheme, message, bytes)
        }
        (KeyData::Ecdsa(key), Algorithm::Ecdsa { .. }) => {
            let (scheme, width) = match key {
                EcdsaPublicKey::NistP256(_) => (&schemes::ECDSA_P256_SHA256_FIXED, 32_usize),
                _ => (&schemes::ECDSA_P384_SHA384_FIXED, 48),
            };
            // SSH encodes `r` and `s` as mpints, and ring wants each padded to the curve's width.
            let mut padded = || {
                let number = Mpint::decode(&mut bytes).ok()?;
                let digits = number.as_positive_bytes()?;
                Some([&vec![0; width.checked_sub(digits.len())?], digits].concat())
            };
            UnparsedPublicKey::new(scheme, key.as_sec1_bytes())
                .verify(message, &[padded()?, padded()?].concat())
        }
        _ => return None,
    };
    Some(verified.is_ok())
}

#[cfg(test)]
mod tests {
    use ring::signature::{Ed25519KeyPair, KeyPair};

    use super::*;

    fn strings(parts: &[&[u8]]) -> Vec<u8> {
        parts
            .iter()
            .flat_map(|part| [&(part.len() as u32).to_be_bytes(), *part].concat())
            .collect()
    }

    fn host(seed: u8) -> (Ed25519KeyPair, Vec<u8>) {
        let pair = Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap();
        let public = strings(&[b"ssh-ed25519", pair.public_key().as_ref()]);
        (pair, public)
    }

    /// Claims a session with the host `claimed`, on the signature of `signer`. Only host 1 is known.
    fn bind(claimed: u8, signer: u8, forwarding: u8) -> Option<Binding> {
        let signature = strings(&[b"ssh-ed25519", host(signer).0.sign(b"session").as_ref()]);
        let message = strings(&[
            b"session-bind@openssh.com",
            &host(claimed).1,
            b"session",
            &signature,
        ]);
        Binding::verify(
            &[message, vec![forwarding]].concat(),
            &[PublicKey::from_bytes(&host(1).1).unwrap()],
        )
    }

    #[test]
    fn only_a_known_host_that_proves_itself_is_bound() {
        let bound = [bind(1, 1, 0), bind(2, 2, 0), bind(1, 2, 0), bind(1, 1, 1)];
        assert_eq!(
            bound.map(|binding| binding.is_some()),
            [true, false, false, false]
        );
    }

    #[test]
    fn only_a_login_to_the_bound_session_is_covered() {
        let login = |session: &[u8], method: &[u8], tail: &[&[u8]]| {
            let middle = strings(&[b"git", b"ssh-connection", method]);
            [
                strings(&[session]),
                vec![50],
                middle,
                vec![1],
                strings(&[b"ssh-ed25519", b"key"]),
                strings(tail),
            ]
            .concat()
        };
        let (binding, hostbound) = (
            bind(1, 1, 0).unwrap(),
            b"publickey-hostbound-v00@openssh.com",
        );
        for (data, covered) in [
            (login(b"session", b"publickey", &[]), true),
            (login(b"session", hostbound, &[&host(1).1]), true),
            (login(b"session", hostbound, &[&host(2).1]), false),
            (login(b"another", b"publickey", &[]), false),
            (login(b"session", b"publickey", &[b"more"]), false),
            (
                [
                    b"SSHSIG".to_vec(),
                    strings(&[b"git", b"", b"sha512", b"digest"]),
                ]
                .concat(),
                false,
            ),
        ] {
            assert_eq!(
                binding.covers(b"key", &data) == Some(true),
                covered,
                "{}",
                data.escape_ascii()
            );
        }
    }
}

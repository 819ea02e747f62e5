//! A certificate authority that no system trusts, and what it has signed.

use std::process::Command;

/// Holds `ca.pem`, and `server` and `client` with `.pem` and `.key`.
pub struct Certificates(tempfile::TempDir);

impl Certificates {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE \
                      -addext subjectAltName=IP:127.0.0.1";
        for (name, signer) in [("ca", ""), ("server", signed), ("client", signed)] {
            let arguments = format!(
                "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2 \
                 -subj /CN={name} -keyout {name}.key -out {name}.pem {signer}"
            );
            let mut openssl = Command::new("openssl");
            openssl.args(arguments.split_whitespace());
            let made = openssl.current_dir(&folder).output();
            let made = made.expect("openssl is installed");
            assert!(made.status.success(), "{made:?}");
        }
        Self(folder)
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    /// A flow's `tls` key, which trusts the authority and shows the client's certificate.
    pub fn setting(&self) -> String {
        let [ca, certificate, key] = ["ca.pem", "client.pem", "client.key"].map(|it| self.path(it));
        format!("tls = {{ ca = '{ca}', certificate = '{certificate}', key = '{key}' }}")
    }
}

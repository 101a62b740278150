//! A throw-away authority, and a certificate that it has signed.

use std::path::{Path, PathBuf};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// Writes the authority's certificate, a process's certificate and its key, and gives their paths.
pub fn write(folder: &Path, name: &str) -> [PathBuf; 3] {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate =
        CertificateParams::new(["node".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
    [("ca", authority.pem()), ("cert", certificate.pem()), ("key", key.serialize_pem())].map(
        |(kind, pem)| {
            let path = folder.join(format!("{name}-{kind}.pem"));
            std::fs::write(&path, pem).unwrap();
            path
        },
    )
}

/// The flags that give a process those files.
pub fn flags(folder: &Path, name: &str) -> Vec<String> {
    let flags = ["--tls-ca-file", "--tls-cert", "--tls-key"].iter().zip(write(folder, name));
    flags.map(|(flag, path)| format!("{flag}={}", path.display())).collect()
}

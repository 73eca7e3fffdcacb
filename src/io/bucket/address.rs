//! Where a bucket is, as `--tier` gives it.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// The prefix is empty or ends with `/`.
    S3 {
        bucket: String,
        prefix: String,
    },
    Directory(PathBuf),
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
        match scheme.to_ascii_lowercase().as_str() {
            "file" if rest.starts_with('/') => Ok(Self::Directory(rest.into())),
            "file" => Err("give an absolute path, as in file:///mnt/tier"),
            "s3" => {
                let mut parts = rest.split('/').filter(|part| !part.is_empty());
                let is_name =
                    |it: &&str| it.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
                let bucket = parts
                    .next()
                    .filter(is_name)
                    .ok_or("a bucket's name has letters, digits, '-' and '.'")?;
                let prefix: String = parts.map(|part| format!("{part}/")).collect();
                object_store::path::Path::parse(&prefix)
                    .map_err(|_| "a prefix has no '.', '..' or control characters for a part")?;
                Ok(Self::S3 { bucket: bucket.into(), prefix })
            }
            _ => Err("give s3://BUCKET/PREFIX or file:///DIR"),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::S3 { bucket, prefix } => write!(f, "s3://{bucket}/{prefix}"),
            Self::Directory(root) => write!(f, "file://{}", root.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_one_form_however_it_is_written() {
        for (text, plain) in [
            ("s3://b", "s3://b/"),
            (" S3://b.1//x/y z/ ", "s3://b.1/x/y z/"),
            ("FILE:///mnt/a b", "file:///mnt/a b"),
        ] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), plain);
        }
        for wrong in ["", "/mnt", "file://mnt", "s3://", "s3://a@b", "s3://b/../c", "gs://b"] {
            assert!(wrong.parse::<Address>().is_err(), "{wrong}");
        }
    }
}

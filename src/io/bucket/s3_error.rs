//! Tells what went wrong with a request to S3, briefly and by its kind.

use std::error::Error;
use std::io::{self, ErrorKind};

use crate::io::CONDITION_FAILED;

/// `object_store` keeps the reply's body only in its error's text.
pub fn explain(error: object_store::Error) -> io::Error {
    let text = error.to_string();
    let root = std::iter::successors(Some(&error as &dyn Error), |&it| it.source()).last();
    let root = root.map(ToString::to_string).unwrap_or_default();
    let code = element(&text, "Code");
    let said = match (code, element(&text, "Message")) {
        (Some(code), Some(message)) => format!("{code}: {message}"),
        _ => root,
    };
    let said = said.trim_end_matches('.').escape_debug().to_string().replace("\\'", "'");
    let wrong = |advice: &str| io::Error::new(ErrorKind::InvalidInput, format!("{said}; {advice}"));
    let kind = match (code, &error) {
        (Some("NoSuchBucket"), _) => return wrong("create the bucket, or correct --tier"),
        (Some("AuthorizationHeaderMalformed" | "PermanentRedirect" | "InvalidBucketName"), _) => {
            return wrong("check --tier, AWS_REGION and AWS_ENDPOINT_URL");
        }
        _ if text.contains("redirect without LOCATION") => {
            return wrong("set AWS_REGION to the bucket's");
        }
        // The upload has been aborted or completed, so no retry can help.
        (Some("NoSuchUpload"), _) => ErrorKind::ConnectionAborted,
        (Some("InvalidRange"), _) => ErrorKind::UnexpectedEof,
        (Some("NotImplemented"), _) | (_, object_store::Error::NotImplemented { .. }) => {
            ErrorKind::Unsupported
        }
        (Some("ExpiredToken" | "InvalidToken"), _)
        | (
            _,
            object_store::Error::PermissionDenied { .. }
            | object_store::Error::Unauthenticated { .. },
        ) => {
            let advice =
                "check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and what that key may do";
            return io::Error::new(ErrorKind::PermissionDenied, format!("{said}; {advice}"));
        }
        // These are 409, 412, and the 404 of a put that expects a version.
        (
            _,
            object_store::Error::AlreadyExists { .. } | object_store::Error::Precondition { .. },
        ) => CONDITION_FAILED,
        // A proxy's 404 says nothing of the object.
        (Some("NoSuchKey"), _) => ErrorKind::NotFound,
        _ => ErrorKind::Other,
    };
    io::Error::new(kind, said)
}

fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once('<')?.0)
}

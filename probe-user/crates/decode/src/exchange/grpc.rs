//! A gRPC call's method and status.

use pathprobe_model::{Grpc, Outcome, Step};
use percent_encoding::percent_decode_str;

use crate::http::Head;

const STATUSES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

/// `last` is the trailers, or the response's head, which a call that fails at once has alone.
pub fn write(
    step: &mut Step,
    request: Option<&Head>,
    last: Option<&Head>,
    [request_messages, response_messages]: [u64; 2],
) {
    let names =
        request.and_then(Head::path).and_then(|path| path.trim_start_matches('/').rsplit_once('/'));
    let status: Option<u32> = last.and_then(|last| last.header("grpc-status")?.parse().ok());
    match status {
        Some(0) => {}
        Some(status) => {
            let name =
                STATUSES.get(status as usize).map_or(status.to_string(), |&name| name.to_owned());
            let message = last.and_then(|last| last.header("grpc-message"));
            let message =
                message.map(|text| format!(": {}", percent_decode_str(text).decode_utf8_lossy()));
            step.fail(format!("gRPC {name}{}", message.unwrap_or_default()));
        }
        // Every gRPC response is a 200.
        None if step.outcome == Outcome::Ok => step.outcome = Outcome::Unknown,
        None => {}
    }
    step.grpc = Some(Grpc {
        service: names.map(|(service, _)| service.to_owned()),
        method: names.map(|(_, method)| method.to_owned()),
        status,
        request_messages,
        response_messages,
    });
}

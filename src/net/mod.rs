//! Outbound HTTP for catalogs and storage: retries and AWS request signing.

mod aws;
mod http;

pub use aws::{Aws, ROLE_ARN};
pub use http::{Http, HttpResponse, percent_encode};

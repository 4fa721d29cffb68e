//! The OpenAPI document, generated from the routes themselves.

use utoipa::openapi::security::{HttpAuthScheme, HttpBuilder, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};

use crate::problem::{MEDIA_TYPE, Problem};
use crate::routes;

#[derive(utoipa::OpenApi)]
#[openapi(
    info(title = "Checkrein", description = "A gateway between an AI agent and everything that costs money or cannot be undone."),
    components(schemas(Problem)),
    security(("bearer" = []))
)]
pub(crate) struct Base;

pub fn document() -> utoipa::openapi::OpenApi {
    let mut document = routes::all().into_openapi();
    let bearer =
        HttpBuilder::new().scheme(HttpAuthScheme::Bearer).description(Some("A key or a run token")).build();
    document.components.get_or_insert_default().add_security_scheme("bearer", SecurityScheme::Http(bearer));
    let problem = Content::new(Some(Ref::from_schema_name("Problem")));
    let problem =
        ResponseBuilder::new().description("An RFC 9457 problem").content(MEDIA_TYPE, problem).build();
    let provider_error = ResponseBuilder::new().description("An error in the provider's shape").build();
    for path in document.paths.paths.values_mut() {
        for operation in
            [&mut path.get, &mut path.post, &mut path.put, &mut path.delete].into_iter().flatten()
        {
            let is_providers = operation.tags.iter().flatten().any(|tag| tag == "models");
            let error = if is_providers { &provider_error } else { &problem };
            operation.responses.responses.insert("default".into(), error.clone().into());
        }
    }
    document
}

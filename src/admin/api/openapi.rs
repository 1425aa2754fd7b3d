//! The API's OpenAPI document, made from the types that the server uses.

use http::Method;
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::{Endpoint, Problem};

pub const PATH: &str = "/api/openapi.json";

pub struct Document {
    schemas: SchemaGenerator,
    paths: Map<String, Value>,
}

impl Default for Document {
    fn default() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = "/components/schemas".into());
        Self { schemas: settings.into_generator(), paths: Map::new() }
    }
}

impl Document {
    pub fn with<E: Endpoint>(mut self) -> Self {
        let schemas = &mut self.schemas;
        let mut operation = json!({
            "summary": E::SUMMARY,
            "operationId": E::schema_name(),
            "responses": {
                "200": {
                    "description": "Done",
                    "content": { "application/json": { "schema": schemas.subschema_for::<E::Reply>() } },
                },
                "default": {
                    "description": "400: the request is wrong. 401: the token is. 403: its role is. \
                                    404: there is no such thing. 503: Redis is unavailable, so a change is not confirmed.",
                    "content": { "application/problem+json": { "schema": schemas.subschema_for::<Problem>() } },
                },
            },
        });
        if E::METHOD != Method::GET {
            let content = json!({ "application/json": { "schema": schemas.subschema_for::<E>() } });
            operation["requestBody"] = json!({ "required": true, "content": content });
        }
        self.paths.insert(E::PATH.into(), json!({ E::METHOD.as_str().to_lowercase(): operation }));
        self
    }

    pub fn finish(mut self) -> Value {
        json!({
            "openapi": "3.1.0",
            "info": { "title": "Tidegate admin API", "version": env!("CARGO_PKG_VERSION") },
            "security": [{ "token": [] }],
            "paths": self.paths,
            "components": {
                "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
                "schemas": self.schemas.take_definitions(true),
            },
        })
    }
}

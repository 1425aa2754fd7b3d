//! What the limits know of a request's body.

use crate::body::{BodyError, FieldName, Fields, Value};
use crate::llm::{self, ModelCall};

#[derive(Clone, Copy, Default)]
pub enum Body<'a> {
    /// Nothing has asked for it, or a log does not have it. Its fields count as missing.
    #[default]
    Unknown,
    /// It is still to be read. Whatever depends on it is left out, so that a refusal is certain.
    Pending,
    Read(&'a Result<ReadBody, BodyError>),
}

#[derive(Debug)]
pub struct ReadBody {
    pub fields: Fields,
    /// Set if a limit on tokens or money may apply, and the body is not empty.
    pub call: Option<ModelCall>,
}

impl ReadBody {
    /// For a replay. Of a body, a log has only the model.
    pub fn of_logged(call: ModelCall) -> Self {
        let mut fields = Fields::new(std::slice::from_ref(&llm::FIELDS.model));
        fields.add(&llm::FIELDS.model, &call.model);
        Self { fields, call: Some(call) }
    }
}

impl<'a> Body<'a> {
    pub fn value(self, name: &FieldName) -> Option<&'a Value> {
        self.read()?.fields.get(name).ok()?
    }

    pub fn call(self) -> Option<&'a ModelCall> {
        self.read()?.call.as_ref()
    }

    /// Why one of these fields cannot be known for certain.
    pub fn error_in(self, names: &[FieldName]) -> Option<&'a BodyError> {
        match self {
            Self::Read(Ok(body)) => names.iter().find_map(|name| body.fields.get(name).err()),
            Self::Read(Err(error)) => Some(error),
            Self::Unknown | Self::Pending => None,
        }
    }

    fn read(self) -> Option<&'a ReadBody> {
        if let Self::Read(Ok(body)) = self { Some(body) } else { None }
    }
}

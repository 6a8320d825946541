//! Holds requests and answers to the OpenAPI description. It is stricter than that: every field must be described.

use std::sync::LazyLock;

use serde_json::Value;

static DESCRIPTION: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("../../../src/protocol/http/openapi.json")).unwrap());

#[track_caller]
pub fn check(request: &str, body: &Value, status: u16, answer: &Value) {
    if status >= 400 {
        return check_as("Error", answer);
    }
    let (method, target) = request.split_once(' ').unwrap();
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let fits = |pattern: &str| {
        pattern.split('/').count() == path.split('/').count()
            && pattern.split('/').zip(path.split('/')).all(|(wanted, part)| wanted == part || wanted.starts_with('{'))
    };
    let (_, methods) = DESCRIPTION["paths"].as_object().unwrap().iter().find(|(pattern, _)| fits(pattern)).unwrap();
    let operation = &methods[method.to_lowercase()];
    for (name, _) in query.split('&').filter_map(|pair| pair.split_once('=')) {
        assert!(
            list(&operation["parameters"]).any(|it| resolved(it)["name"] == name),
            "{request}: {name} is not described"
        );
    }
    assert!(operation["responses"][status.to_string()].is_object(), "{request}: {status} is not described");
    for (value, part) in [(body, &operation["requestBody"]), (answer, &operation["responses"][status.to_string()])] {
        if !value.is_null() {
            hold(value, &part["content"]["application/json"]["schema"], request);
        }
    }
}

pub fn check_as(schema: &str, value: &Value) {
    hold(value, &DESCRIPTION["components"]["schemas"][schema], schema);
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn resolved(value: &Value) -> &Value {
    value["$ref"].as_str().map_or(value, |target| DESCRIPTION.pointer(&target[1..]).unwrap())
}

fn parts(schema: &Value) -> Vec<&Value> {
    let schema = resolved(schema);
    if schema["allOf"].is_array() { list(&schema["allOf"]).flat_map(parts).collect() } else { vec![schema] }
}

fn hold(value: &Value, schema: &Value, place: &str) {
    let kind = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    };
    let parts = parts(schema);
    for part in &parts {
        assert!(part["type"] == kind || list(&part["type"]).any(|it| it == kind), "{place}: {value} is no {part}");
        assert!(part["enum"].is_null() || list(&part["enum"]).any(|it| it == value), "{place}: {value} is no {part}");
        for name in list(&part["required"]).filter(|_| value.is_object()) {
            assert!(value.get(name.as_str().unwrap()).is_some(), "{place}: {name} is missing");
        }
        list(value).for_each(|item| hold(item, &part["items"], place));
    }
    for (name, field) in value.as_object().into_iter().flatten() {
        let own = parts.iter().find_map(|part| part["properties"].get(name));
        hold(field, own.unwrap_or(&parts[0]["additionalProperties"]), &format!("{place} {name}"));
    }
}

//! The `env` tables: the project's and each job's, for all targets and for one.

use super::fields::{Field, Table};
use super::{ConfigError, keys};
use crate::UserError;
use crate::container::{Container, Engine};
use crate::env::{Layer, Packages, Vars};
use crate::text::suggest;

/// Reads the layers in a table's `env`. The layer for all targets comes first.
pub fn layers(parent: &Table<'_>) -> Result<Vec<Layer>, ConfigError> {
    let Some(env) = parent.subtable("env")? else { return Ok(Vec::new()) };
    env.check_keys(&keys::ENV)?;
    let mut layers = vec![layer(&env)?];
    for target in env.subtable("on")?.iter().flat_map(Table::fields) {
        layers.push(layer_on(target.name, &target.table()?)?);
    }
    Ok(layers)
}

/// Reads the layer for one target.
pub fn layer_on(target: &str, table: &Table<'_>) -> Result<Layer, ConfigError> {
    table.check_keys(&keys::ENV_ON_TARGET)?;
    Ok(Layer { target: Some(target.to_owned()), ..layer(table)? })
}

fn layer(table: &Table<'_>) -> Result<Layer, ConfigError> {
    let mut layer = Layer { vars: vars(table)?, ..Layer::default() };
    let mut source: Option<&str> = None;
    for field in table.fields() {
        let is_set = !field.is_false();
        if is_set
            && keys::SOURCES.iter().any(|key| key.name == field.name)
            && let Some(other) = source.replace(field.name)
        {
            return Err(field.key_error(
                format!("packages come from either `{other}` or `{}`", field.name),
                "remove one, or move it under [env.on.TARGET]",
            ));
        }
        let text = || field.string().map(|text| text.replace("\r\n", "\n"));
        match field.name {
            "modules" => layer.modules = Some(if is_set { modules(&field)? } else { Vec::new() }),
            "secrets" => layer.secrets = Some(if is_set { secrets(&field)? } else { Vec::new() }),
            "activate" if !is_set => layer.activate = Some(None),
            "activate" => {
                let lines = table.strings("activate")?.unwrap_or_default().join("\n");
                layer.activate = Some(Some(lines.replace("\r\n", "\n")));
            }
            "container" if !is_set => layer.container = Some(None),
            "container" => layer.container = Some(Some(container(&field)?)),
            "requirements" | "venv" | "conda" if !is_set => {
                layer.packages.get_or_insert(None);
            }
            "requirements" => {
                layer.packages = Some(Some(Packages::Requirements(project_file(&field)?)));
            }
            "venv" => layer.packages = Some(Some(Packages::Venv(text()?))),
            "conda" => layer.packages = Some(Some(Packages::Conda(text()?))),
            _ => {}
        }
    }
    Ok(layer)
}

fn vars(env: &Table<'_>) -> Result<Vars, ConfigError> {
    let read = |field: Field<'_>| {
        if field.name.is_empty() || field.name.contains(['=', '\0']) {
            return Err(
                field.key_error("this cannot name a variable", "use letters, digits and `_`")
            );
        }
        Ok((field.name.to_owned(), field.to_value()?.to_string()))
    };
    env.subtable("vars")?.iter().flat_map(Table::fields).map(read).collect()
}

/// Reads module names. One string may hold several, as a `module load` line does.
fn modules(field: &Field<'_>) -> Result<Vec<String>, ConfigError> {
    let mut modules = Vec::new();
    for item in field.one_or_more() {
        modules.extend(item.string()?.split_whitespace().map(str::to_owned));
    }
    Ok(modules)
}

fn secrets(field: &Field<'_>) -> Result<Vec<String>, ConfigError> {
    let help = "list names, like [\"WANDB_API_KEY\"]; labq takes the values from your shell";
    let name = |item: &Field<'_>| {
        let is_name = |text: &&str| {
            text.starts_with(|c: char| !c.is_ascii_digit())
                && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        let name = item.string().ok().filter(is_name).map(str::to_owned);
        name.ok_or_else(|| field.key_error("`secrets` takes the names of variables", help))
    };
    field.one_or_more().iter().map(name).collect()
}

/// Reads the path of a file inside the project.
fn project_file(field: &Field<'_>) -> Result<String, ConfigError> {
    link_path(field.string()?).map_err(|_| {
        let help = "write its path from the project's root, so that it can go to every target";
        field.error(format!("`{}` must name a file in the project", field.name), help)
    })
}

fn container(field: &Field<'_>) -> Result<Container, ConfigError> {
    if let Ok(image) = field.string() {
        return Ok(Container { image: Some(image.to_owned()), ..Container::default() });
    }
    let table = field.table()?;
    table.check_keys(&keys::CONTAINER)?;
    let engine = |field: Field<'_>| {
        let name = field.string()?.to_lowercase();
        Engine::ALL.into_iter().find(|engine| engine.program() == name).ok_or_else(|| {
            field.error(
                "this is no container engine",
                suggest(&name, Engine::ALL.map(Engine::program)),
            )
        })
    };
    let container = Container {
        image: table.string("image")?,
        dockerfile: table.get("dockerfile").map(|field| project_file(&field)).transpose()?,
        engine: table.get("engine").map(engine).transpose()?,
        mounts: table.strings("mounts")?.unwrap_or_default(),
        args: table.strings("args")?.unwrap_or_default(),
    };
    if container.image.is_some() == container.dockerfile.is_some() {
        let help = "name an `image` to pull, or a `dockerfile` to build";
        return Err(field.key_error("a container needs one of `image` and `dockerfile`", help));
    }
    Ok(container)
}

/// Normalizes a relative path, or fails if it does not lie inside the project.
pub fn link_path(path: &str) -> Result<String, UserError> {
    let parts: Vec<&str> = path.split('/').filter(|part| !["", "."].contains(part)).collect();
    if path.starts_with(['/', '~']) || parts.is_empty() || parts.contains(&"..") {
        return Err(UserError::new(
            "`link` takes paths inside the project",
            "write one like \"cache\"; for a path elsewhere, declare [data.NAME] and use {data.NAME}",
        ));
    }
    Ok(parts.join("/"))
}

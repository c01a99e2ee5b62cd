//! The `[run]` section: the site's defaults for the launcher.

use crate::launch::{Bind, Binding, Launcher, Map};
use anyhow::Result;
use weft_conf::{Setting, Sources, launcher};

pub(crate) struct RunSettings {
    pub bind: Option<Bind>,
    pub map: Option<Map>,
    pub launcher: Option<String>,
}

impl RunSettings {
    pub(crate) fn read(sources: &Sources) -> Result<Self> {
        let layers = sources.read()?;
        let [bind, map, launcher] = launcher::params().map(|param| layers.resolve(param));
        let (bind, map) = (bind?, map?);
        let settings = Self {
            bind: parse(&bind, str::parse)?,
            map: parse(&map, str::parse)?,
            launcher: parse(&launcher?, |it| Launcher::check_choice(it).map(|()| it.into()))?,
        };
        Binding::new(settings.bind.clone(), settings.map.clone().unwrap_or_default())
            .map_err(|error| map.origin.error(format_args!("with {}: {error}", bind.origin)))?;
        Ok(settings)
    }
}

fn parse<T>(setting: &Setting, parse: fn(&str) -> Result<T>) -> Result<Option<T>> {
    let text = setting.items().first().filter(|text| !text.is_empty());
    let at_origin = |error| setting.origin.error(format_args!("{}: {error:#}", setting.param.key));
    Ok(text.map(|text| parse(text)).transpose().map_err(at_origin)?)
}

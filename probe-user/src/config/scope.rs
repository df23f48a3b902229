//! The `[scope.include]` and `[scope.exclude]` tables.

use std::{fmt, marker::PhantomData, str::FromStr};

use nix::unistd::User;
use pathprobe_capture::{MAX_RULES, Peer, RuleSet, Rules};
use serde::{
    Deserialize, Deserializer,
    de::{self, SeqAccess, Visitor},
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scope {
    include: Table,
    exclude: Table,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Table {
    unit: List<Unit>,
    cgroup: List<Cgroup>,
    container: List<Container>,
    executable: List<Executable>,
    user: List<Uid>,
    peer: List<Peer>,
}

/// One entry or a list of them, each a string or a number.
struct List<T>(Vec<T>);

struct Unit(String);
struct Cgroup(String);
struct Container(String);
struct Executable(String);
struct Uid(u32);

impl Scope {
    pub fn rules(&self) -> Rules {
        let set = |table: &Table| RuleSet {
            units: table.unit.0.iter().map(|it| it.0.clone()).collect(),
            cgroups: table.cgroup.0.iter().map(|it| it.0.clone()).collect(),
            containers: table.container.0.iter().map(|it| it.0.clone()).collect(),
            programs: table.executable.0.iter().map(|it| it.0.clone()).collect(),
            users: table.user.0.iter().map(|it| it.0).collect(),
            peers: table.peer.0.clone(),
        };
        Rules { include: set(&self.include), exclude: set(&self.exclude) }
    }
}

impl FromStr for Unit {
    type Err = String;

    fn from_str(name: &str) -> Result<Unit, String> {
        let others = [".socket", ".timer", ".target", ".path", ".mount"];
        if name.is_empty()
            || name.contains(['/', ' ', ','])
            || others.iter().any(|it| name.ends_with(it))
        {
            return Err(format!("{name:?} is not the name of one service, scope or slice"));
        }
        Ok(Unit(name.to_owned()))
    }
}

impl FromStr for Cgroup {
    type Err = String;

    fn from_str(text: &str) -> Result<Cgroup, String> {
        let mounts = ["/sys/fs/cgroup/unified", "/sys/fs/cgroup"];
        let path = mounts.iter().find_map(|mount| text.strip_prefix(mount)).unwrap_or(text);
        let cgroup = (!text.is_empty()).then(|| Cgroup(format!("/{}", path.trim_matches('/'))));
        cgroup.ok_or("a cgroup's path is empty; write it like \"/system.slice\"".to_owned())
    }
}

impl FromStr for Container {
    type Err = String;

    fn from_str(text: &str) -> Result<Container, String> {
        let id = text.rsplit("://").next().unwrap_or(text).to_ascii_lowercase();
        let is_id = (6..=64).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        (is_id || id == "*").then_some(Container(id)).ok_or(format!(
            "{text:?} is not \"*\" or at least 6 digits of a container's id; the kernel does not know \
             containers' names, so to follow one that is made anew, name its `unit` or parent `cgroup`"
        ))
    }
}

impl FromStr for Executable {
    type Err = String;

    fn from_str(name: &str) -> Result<Executable, String> {
        if name.contains('/') {
            let real = std::fs::canonicalize(name).unwrap_or(name.into());
            let real = real.file_name().unwrap_or_default();
            return Err(format!(
                "programs are matched by their file's name, after links; write {real:?}"
            ));
        }
        if name.trim_end_matches('*').is_empty()
            || name.strip_suffix('*').unwrap_or(name).contains('*')
        {
            return Err(format!("{name:?} is not a program's name, or the start of one and a `*`"));
        }
        Ok(Executable(name.to_owned()))
    }
}

impl FromStr for Uid {
    type Err = String;

    fn from_str(name: &str) -> Result<Uid, String> {
        let named = || Some(User::from_name(name).ok()??.uid.as_raw());
        name.parse()
            .ok()
            .or_else(named)
            .map(Uid)
            .ok_or(format!("there is no user {name:?}; a number will do too"))
    }
}

impl<T> Default for List<T> {
    fn default() -> List<T> {
        List(Vec::new())
    }
}

impl<'de, T: FromStr<Err = String>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<List<T>, D::Error> {
        deserializer.deserialize_any(ListVisitor(PhantomData))
    }
}

struct ListVisitor<T>(PhantomData<T>);

impl<'de, T: FromStr<Err = String>> Visitor<'de> for ListVisitor<T> {
    type Value = List<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a string, or a list of them")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<List<T>, E> {
        text.trim().parse().map(|entry| List(vec![entry])).map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<List<T>, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut entries: A) -> Result<List<T>, A::Error> {
        let mut all = Vec::new();
        while let Some(List(more)) = entries.next_element::<List<T>>()? {
            all.extend(more);
            if all.len() > MAX_RULES {
                return Err(de::Error::custom(format!("a list has at most {MAX_RULES} entries")));
            }
        }
        Ok(List(all))
    }
}

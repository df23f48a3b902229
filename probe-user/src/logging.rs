//! Logs go to stderr, which under systemd is the journal. They never hold captured bytes, at any level.

use std::{fmt, io};

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::{
    Layer,
    filter::Targets,
    fmt::{FmtContext, FormatEvent, FormatFields, format::Writer},
    layer::SubscriberExt,
    registry::LookupSpan,
    util::SubscriberInitExt,
};

/// Each line starts with its syslog priority, which the journal takes off.
struct ForJournal;

pub fn start(level: Level) {
    let filter = Targets::new().with_default(Level::ERROR).with_target("pathprobe", level);
    let format =
        tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let format = match is_journal() {
        true => format.event_format(ForJournal).boxed(),
        false => format.without_time().with_target(level == Level::DEBUG).boxed(),
    };
    tracing_subscriber::registry().with(format).with(filter).init();
}

/// The variable is inherited by programs whose stderr is something else, so it names the stream.
pub fn is_journal() -> bool {
    let own = nix::sys::stat::fstat(io::stderr()).map(|it| format!("{}:{}", it.st_dev, it.st_ino));
    own.is_ok_and(|own| std::env::var("JOURNAL_STREAM") == Ok(own))
}

impl<S, N> FormatEvent<S, N> for ForJournal
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<S, N>,
        mut out: Writer,
        event: &Event,
    ) -> fmt::Result {
        let priority = match *event.metadata().level() {
            Level::ERROR => 3,
            Level::WARN => 4,
            Level::INFO => 6,
            _ => 7,
        };
        let mut text = String::new();
        context.format_fields(Writer::new(&mut text), event)?;
        text.lines().try_for_each(|line| writeln!(out, "<{priority}>{line}"))
    }
}

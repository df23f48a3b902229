//! The kinds of fault, each on its layer of the failure stack of Lin and Zhang (arXiv 2511.05511).

use serde::{Deserialize, Serialize};

/// Layer 1 is first.
const LAYERS: [&str; 11] = [
    "hardware",
    "power",
    "system software",
    "AI frameworks",
    "models",
    "data",
    "applications",
    "execution",
    "monitoring",
    "learning",
    "agent",
];

macro_rules! faults {
    ($($variant:ident $name:literal $layer:literal $words:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Fault {
            $(#[serde(rename = $name)] $variant,)*
        }

        impl Fault {
            pub const ALL: &[Fault] = &[$(Fault::$variant,)*];
            const FACTS: &[(&str, u8, &str)] = &[$(($name, $layer, $words),)*];
        }
    };
}

faults! {
    GpuXid "gpu_xid" 1 "a GPU fault",
    EccError "ecc_error" 1 "a memory error",
    Throttling "throttling" 2 "thermal or power throttling",
    OomKill "oom_kill" 3 "an out-of-memory kill",
    Crash "crash" 3 "a crash",
    InboundLoss "inbound_loss" 3 "packet loss on the way in",
    Retransmits "retransmits" 3 "packet loss on the way out",
    Reset "reset" 3 "a connection reset",
    CpuLimit "cpu_limit" 3 "a cgroup's CPU limit",
    Pressure "pressure" 3 "resource pressure",
    CudaError "cuda_error" 4 "a CUDA error",
    FrameworkError "framework_error" 4 "a framework error",
    TruncatedOutput "truncated_output" 5 "a truncated answer",
    EmptyOutput "empty_output" 5 "an empty answer",
    Refusal "refusal" 5 "a refusal",
    MalformedToolCall "malformed_tool_call" 5 "a malformed tool call",
    EmptyRetrieval "empty_retrieval" 6 "an empty retrieval",
    FailedRetrieval "failed_retrieval" 6 "a failed retrieval",
    ToolError "tool_error" 7 "a tool error",
    ApiError "api_error" 7 "an API error",
    RateLimit "rate_limit" 8 "a rate limit",
    Timeout "timeout" 8 "a timeout",
    Cancelled "cancelled" 8 "a cancelled call",
    Stall "stall" 8 "a stalled stream",
    Retry "retry" 8 "a retry",
    RetryStorm "retry_storm" 8 "a retry storm",
    Incomplete "incomplete" 9 "a gap in the recording",
    Unreadable "unreadable" 9 "an unreadable connection",
    CoverageDrift "coverage_drift" 9 "a change in coverage",
    Drift "drift" 10 "a drift",
    ModelChanged "model_changed" 10 "a change of model version",
    Loop "loop" 11 "a loop",
    RepeatedToolCall "repeated_tool_call" 11 "a repeated tool call",
    IgnoredToolError "ignored_tool_error" 11 "an ignored tool error",
    DroppedHandoff "dropped_handoff" 11 "a dropped handoff",
}

impl Fault {
    pub fn name(self) -> &'static str {
        Fault::FACTS[self as usize].0
    }

    pub fn named(name: &str) -> Option<Fault> {
        Fault::ALL.iter().copied().find(|fault| fault.name() == name)
    }

    pub fn layer(self) -> u8 {
        Fault::FACTS[self as usize].1
    }

    pub fn layer_name(self) -> &'static str {
        LAYERS[usize::from(self.layer()) - 1]
    }

    /// As it stands in a sentence.
    pub fn in_words(self) -> &'static str {
        Fault::FACTS[self as usize].2
    }

    /// Whether it is the machine's, and so concerns every process on it.
    pub fn is_host_wide(self) -> bool {
        self.layer() <= 2
    }

    /// Whether it is a fault in our view of the pathway, and not in the pathway.
    pub fn is_ours(self) -> bool {
        self.layer() == 9
    }
}

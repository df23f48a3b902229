//! The wordings by which kernels, drivers, frameworks, tools and models report a fault.

use std::sync::LazyLock;

use pathprobe_model::Fault;
use regex::Regex;

type Pattern = LazyLock<Regex>;

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?i){text}")).expect("a valid pattern")
}

/// The first that matches names the fault.
static IN_LOGS: LazyLock<Vec<(Fault, Regex)>> = LazyLock::new(|| {
    let patterns = [
        // These Xids are NVIDIA's for ECC errors and for the rows that are retired after them.
        (
            Fault::EccError,
            r"\bXid \([^)]*\): (?:48|63|64|92|94|95|140)\b|\bEDAC \S+: \d+ [CU]E\b|\[Hardware Error\]|uncorrectable (?:ECC|hardware) error|Memory failure: 0x",
        ),
        (
            Fault::GpuXid,
            r"\bNVRM: Xid\b|\bGPU has fallen off the bus|amdgpu.*(?:GPU reset begin|ring \S+ timeout)",
        ),
        (
            Fault::Throttling,
            r"cpu clock (?:is )?throttled|power limit notification|(?:thermal|power) throttl|\b(?:HW|SW) (?:Thermal |Power Brake )?Slowdown\b(?:\s*:\s*Active|\s*[^\s:]|$)|critical temperature reached",
        ),
        (Fault::OomKill, r"out of memory.*: Killed process \d+"),
        (Fault::Crash, r"\[\d+\]: segfault at|^traps: .*\[\d+\] (?:general protection|trap )"),
        (
            Fault::CudaError,
            r"\bCUDA (?:error|out of memory)|\bcudaError[A-Z]|\bCUDA_ERROR_|\bCU(?:BLAS|DNN)_STATUS_[^S]|\bNCCL (?:error|WARN)|\bnccl\w+Error|\bHIP (?:error|out of memory)",
        ),
        (
            Fault::FrameworkError,
            r"\b(?:torch|vllm|tensorflow|jax|jaxlib|sglang|transformers|onnxruntime)\.[\w.]*(?:Error|Exception)\b|\b(?:EngineDeadError|AsyncEngineDeadError|XlaRuntimeError|ResourceExhaustedError)\b|GGML_ASSERT|shapes cannot be multiplied|Expected all tensors to be on the same device|llama runner process has terminated",
        ),
    ];
    patterns.into_iter().map(|(fault, text)| (fault, pattern(text))).collect()
});

pub static REFUSAL: Pattern = LazyLock::new(|| {
    pattern(
        r"^\W*(?:(?:I['’]m |I am )?sorry,? (?:but )?)?I(?: can['’]t| cannot| won['’]t| will not|['’]m (?:unable|not able) to| am (?:unable|not able) to) (?:help|assist|comply|fulfil)",
    )
});
/// How frameworks begin a tool's result when the tool has raised an error.
pub static TOOL_FAILURE: Pattern = LazyLock::new(|| {
    pattern(
        r#"^\s*(?:error\b ?(?::|executing|invoking|calling)|an error occurred|traceback \(most recent|\w+(?:error|exception)[:(]|\{\s*"(?:error"\s*:\s*["{t]|is_?error"\s*:\s*true))|fix the errors and try again\.\s*$"#,
    )
});
pub static ADMISSION: Pattern = LazyLock::new(|| {
    pattern(
        r"error|fail|unable|unavailable|sorry|apolog|problem|issue|trouble|timed out|try again|not found|\bcannot\b|\bnot (?:able|available)|\b(?:could|can|did|was|is|do)(?: not|n?['’]t)\b",
    )
});
pub static RETRIEVAL: Pattern = LazyLock::new(|| {
    pattern("search|retriev|query|look_?up|knowledge|(?:^|[^a-z])(?:find|rag)(?:$|[^a-z])")
});
pub static NOTHING_FOUND: Pattern = LazyLock::new(|| {
    pattern(
        r"^\W*(?:none|null|nothing found|not found|no (?:\w+ ){0,2}(?:results?|documents?|match(?:es)?|hits|records?)\b.{0,80})?\W*$",
    )
});
pub static TIMEOUT: Pattern = LazyLock::new(|| pattern(r"time[d -]*out|deadline[ _]?exceeded"));
pub static RATE_LIMIT: Pattern = LazyLock::new(|| {
    pattern(r"rate[ _-]?limit|too many requests|resource[ _]exhausted|throttlingexception")
});
pub static HANDOFF: Pattern =
    LazyLock::new(|| pattern(r"^(?:transfer_?(?:back_)?to|hand_?off|delegate)"));

/// The fault that a log line, or a server's error message, reports.
pub fn fault_in_log(text: &str) -> Option<Fault> {
    IN_LOGS.iter().find(|(_, pattern)| pattern.is_match(text)).map(|&(fault, _)| fault)
}

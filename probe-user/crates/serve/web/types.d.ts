// What the API answers, as far as the page reads it.

type Outcome = "ok" | "error" | "unknown";
type Waits = Record<"connect" | "network" | "server" | "client" | "unattributed", number>;

interface Route {
  path: string[];
  query: URLSearchParams;
  /** It is aborted when the reader goes elsewhere. */
  signal: AbortSignal;
}

interface Shown {
  title: string;
  node: Node;
  /** It is called when the store has changed. */
  refresh?: () => Promise<void>;
}

interface Summary {
  id: string;
  run: number;
  start: string;
  duration_ms: number;
  outcome: Outcome;
  complete: boolean;
  steps: number;
  agents: string[];
  first_call: string;
  input_tokens: number | null;
  output_tokens: number | null;
  findings: string[];
  keys: Record<string, string>;
}

interface Page {
  pathways: Summary[];
  next: string | null;
  reached: string | null;
}

interface Step {
  number: number;
  id: string;
  kind: string;
  side: "client" | "server";
  agent: string;
  call: string;
  offset_ms: number;
  duration_ms: number;
  outcome: Outcome;
  error: string | null;
  incomplete: string[];
  erased: boolean;
  critical: boolean;
  wait_ms: Waits;
  ttft_ms: number | null;
  input_tokens: number | null;
  output_tokens: number | null;
  rtt_ms: number | null;
  retransmits: number | null;
  inbound_gaps: number | null;
  facts: string[];
  timeline: { tokens: number[]; losses: [number, number][]; retransmits: number[] } | null;
}

interface Edge {
  from: number;
  to: number;
  evidence: string;
  meaning: string;
}

interface Finding {
  step: number;
  title: string;
  layer: number;
  layer_name: string;
  offset_ms: number;
  summary: string;
}

interface Cascade {
  from: number;
  to: number;
  relation: "caused" | "during";
  evidence: string;
}

interface Segment {
  step: string | null;
  offset_ms: number;
  duration_ms: number;
}

interface View {
  summary: Summary;
  host: string;
  open: boolean;
  explanation: string[];
  steps: Step[];
  edges: Edge[];
  findings: Finding[];
  cascades: Cascade[];
  critical_path: { segments: Segment[]; wait_ms: Waits; agent_ms: number };
  logs: { offset_ms: number; source: string; pid: number | null; fault: string | null; text: string }[];
  logs_omitted: number;
}

interface Said {
  step: string;
  repeated: number;
  inputs: number;
  messages: { role: string; content: string; tool_calls?: { name: string; arguments: unknown }[] }[];
}

interface Verification {
  state: "verified" | "unsigned" | "altered";
  headline: string;
  facts: [string, string][];
}

type Subject = Record<string, number | null> & {
  n: number;
  intervals: Record<string, [number, number]>;
  unavailable: Record<string, string>;
};

interface Figures {
  selection: { since: string | null };
  runs: number;
  unscored_runs: number;
  agents: Record<string, Subject>;
  pipelines: Record<string, Subject>;
}

interface Cert {
  report: Figures & { scorer: string; verdicts: string[]; windows: Figures[] };
  steps_limit: number | null;
}

interface Run {
  host: string;
  kernel: string;
  version: string;
  scope: string;
  content: boolean;
  started: string;
  ended: string | null;
  bundle?: { signer: string; signer_checked: boolean } | null;
  steps: number;
  incomplete_steps: number;
  connections: number;
  unreadable_connections: number;
}

interface Coverage {
  runs: { run: number; record: Run; problems: string[] }[];
  outages: { kind: string; start: string; end: string | null; detail: string }[];
  deleted_up_to: string | null;
  next: string | null;
}

"""What enginelab knows of an engine. An engine is a program in its own environment, never an import."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from enginelab.engines.knobs import Knob, Workplace
from enginelab.engines.parallel import ParallelFlags
from enginelab.engines.parsers import Parsers
from enginelab.engines.settings import LaunchSettings

PREFILL_TOKENS = 8192  # a step's token budget for every engine; their own defaults vary with the GPU
GGUF_TYPES = ("gguf", "q8_0", "q6_k", "q5_k_m", "q4_k_m", "q4_0")
# A model that is forced past its end may emit special tokens, which most engines would send without text.
FORCE_LENGTH = {"ignore_eos": True, "skip_special_tokens": False}
ANY = None  # in `Engine.settings`: every value is taken


@dataclass(frozen=True, kw_only=True)
class ServerConfig:
    """One launch, with every default settled. Paths are the same inside a container as outside."""

    arm: LaunchSettings
    model: str
    weights: str
    draft_weights: str | None
    quantized: bool  # whether the checkpoint already is
    checkpoint_dtype: str | None
    model_type: str | None  # as in its config
    host: str
    port: int
    state_dir: Path  # writable, and kept between launches
    gpu_count: int  # 0 on a CPU
    threads: int | None = None  # where it shares the CPU with other replicas
    keep_alive_s: int | None = None  # of an idle connection, where a router reuses its connections
    neighbours: int = 0  # earlier replicas on the same network, whose fixed ports it must keep clear of
    tp: int
    gpu_memory_bytes: int | None = None  # of each
    sequences: int  # that may run at once
    admitted: int  # that may run or wait
    context: int
    longest_tokens: int  # of any one request in the study, with room for a template
    users: int  # the most that the study sends at once
    has_images: bool
    has_sessions: bool
    memory_setting: float | None  # the arm's share of the GPU, in the engine's own terms
    pooled_states: int  # for a hybrid model, where the engine keeps them in a fixed pool
    pooled_sessions: int = 0  # the agent sessions that this pool has further states for
    equal_memory: bool  # False for an arm that resumes with the first release's defaults
    parsers: Parsers
    gives_logprobs: bool = False  # for the divergence check
    own_sampling: bool = False  # the model's sampling defaults apply, as they never do while measuring
    hub_revision: str | None = None  # if given, `weights` is a name on the Hub, which the engine downloads

    @property
    def slot_tokens(self) -> int:
        """For engines that set memory aside for each sequence, in steps of 256 tokens."""
        return self.longest_tokens + -self.longest_tokens % 256


@dataclass
class Command:
    """In `flags`, True is a switch and None or False leaves the flag out."""

    flags: dict[str, Any]
    positional: list[str] = field(default_factory=list)
    env: dict[str, Any] = field(default_factory=dict)
    files: dict[Path, str] = field(default_factory=dict)
    # A step that enginelab takes through the API, for a shell. It is given the URL and the quoted weights.
    then: Callable[[str, str], str] | None = None
    notes: list[str] = field(default_factory=list)  # what a reader of the results should know
    optional_flags: tuple[str, ...] = ()  # left out for a release whose help lacks them
    conflict: str | None = None  # why the engine would refuse these settings together


@dataclass(frozen=True)
class Image:
    name: str
    cuda: int  # major version
    entrypoint_words: int  # how much of the program the image supplies itself
    # What turns on its forward-compatibility libraries; None if it has none.
    compatibility_env: Mapping[str, str] | None = None
    cpu_name: str | None = None  # the same release for a host with no GPU


@dataclass(frozen=True)
class StartScript:
    """For an engine that must be given its model after it has started."""

    text: str  # for sh, with the arm's `args` as its arguments
    model: str  # the name that clients ask for
    health: tuple[str, ...]  # a command that succeeds once the model is there


@dataclass(frozen=True)
class GaugePage:
    """A second page of metrics, for an engine whose gauges on the first one lag."""

    path: str
    names: Mapping[str, str]  # common name -> Prometheus sample
    timestamp: str  # the sample that says when they were refreshed


@dataclass(frozen=True, kw_only=True)
class DeployRules:
    """What `enginelab deploy` needs to know beyond the command."""

    downloads: bool = False  # it heeds `ServerConfig.hub_revision`
    api_key_flag: str | None = None  # where it reads no key from its environment
    logs_key: bool = False  # among its settings, as it starts
    passes_key_as_flag: bool = False  # to a process of its own, though we give it a variable
    open_routes: str = "its health and metrics routes"  # that answer without the key
    http_client: Literal["python3", "curl"] = "python3"  # that its image has
    start_script: Callable[[ServerConfig], StartScript] | None = None
    memory_option: str | None = None  # that holds `ServerConfig.memory_setting`
    # Its flags and variables for the window, and for the sequences that run at once. An arm may set them.
    context_options: tuple[str, ...] = ()
    sequence_options: tuple[str, ...] = ()
    prefill_options: tuple[str, ...] = ()  # for a step's budget, where it may have to cover the window


@dataclass(frozen=True, kw_only=True)
class BottleneckRules:
    """What a diagnosis and its remedy need to know of the engine."""

    # How the operator of a running server gives it each of our settings, with `{}` for the value.
    spellings: Mapping[str, str] = field(default_factory=dict)
    cache_options: tuple[str, ...] = ()  # that fix the cache's size, whatever its share of the GPU
    no_reuse_options: tuple[str, ...] = ()  # that turn its prefix cache off
    may_reserve_replies: bool = True  # it may keep room for tokens that running requests have yet to write


@dataclass(frozen=True, kw_only=True)
class MemoryRules:
    """How an engine divides a GPU's memory. `serving/memory_plan.py` does the arithmetic."""

    # What its own setting is a share of: the whole GPU, or what the loaded model leaves free.
    setting_covers: Literal["everything", "weights and cache", "free memory"] = "everything"
    setting_scale: float = 1  # that the engine multiplies its setting by
    states_a_request: int = 1  # copies of a hybrid model's recurrent state, with a prefix cache
    pools_states: bool = False  # in a pool that is fixed at the start, apart from the cache
    states_a_session: int = 0  # that an agent's history leaves in that pool between its turns
    follows_checkpoint: bool = False  # its cache takes the format that the checkpoint declares
    offloads_to_shm: bool = False  # its own host cache is a file in /dev/shm

    def pool_size(self, sequences: int, sessions: int) -> int:
        """Without the states for speculation, which the engine adds by itself."""
        return sequences * self.states_a_request + sessions * self.states_a_session

    @property
    def default_kv_dtype(self) -> str:
        return "auto" if self.follows_checkpoint else "bfloat16"


@dataclass(frozen=True, kw_only=True)
class Engine:
    name: str
    title: str = ""  # as its makers write it, if that is not the name
    aliases: tuple[str, ...] = ()
    color: str | None = None  # in figures, from the colour-blind-safe palettes of Okabe and Ito, and of Tol
    program: tuple[str, ...]
    command: Callable[[ServerConfig], Command]
    # The launch settings that it has, each with its values. Any other is refused.
    settings: Mapping[str, Collection[Any] | None]
    image: Image | None = None
    port: int = 8000
    conda_specs: tuple[str, ...] = ()  # a CPU build on conda-forge
    conda_download_mb: int = 0  # with its dependencies, on x86-64
    conda_note: str | None = None
    help_flag: str | None = "--help"
    version_flag: str | None = None  # of its program, where no route gives the version
    quantizes_to_fp8: bool = False  # as it loads; otherwise the checkpoint must be quantized already
    reads_gguf: bool = False  # it serves a GGUF file, not a safetensors checkpoint
    has_slots: bool = False  # it reserves a fixed cache for each sequence when it starts
    most_sequences: int = 1 << 24
    memory: MemoryRules = MemoryRules()
    deploy: DeployRules = DeployRules()
    bottlenecks: BottleneckRules = field(default_factory=BottleneckRules)
    converts_dtype: bool = True  # otherwise it computes in the checkpoint's own
    single_gpu: bool = False
    router_problem: str | None = None  # why it cannot work behind vllm-router
    parallel: ParallelFlags = field(default_factory=ParallelFlags)
    block_fp8_compile_s: float = 0  # that its first launch of such a checkpoint takes longer, from Hopper on
    # By model family. It is empty for an engine that needs none, since it reads the chat template.
    parsers: Mapping[str, Parsers] = field(default_factory=dict)
    api_key_variable: str | None = None
    variables: tuple[str, ...] = ()  # how the names start of the environment variables that change it

    api: str = "completions"
    served_name: Callable[[ServerConfig], str] = lambda config: config.model
    force_length: Mapping[str, Any] = field(default_factory=FORCE_LENGTH.copy)
    logprob_routes: tuple[str, ...] = ("completions",)  # of quality/logprobs.py, in the order to try
    knobs: Callable[[Workplace], list[Knob]] = lambda _: []  # what the tuner tries, the most promising first
    ready_path: str = "/health"
    version_at: tuple[str, str] | None = None  # a route, and the key in its JSON
    load_model: Callable[[str, ServerConfig], None] | None = None  # called with the URL once it answers

    metrics_path: str = "/metrics"
    # Common name -> Prometheus sample. `NAME{LABEL="VALUE"}` chooses a series, and `NAME + NAME` adds two.
    metrics: Mapping[str, str] = field(default_factory=dict)
    late_counters: tuple[str, ...] = ()  # common names of those that it lists only once they have counted
    gauge_page: GaugePage | None = None
    gauge_period_s: float = 0  # if it refreshes its gauges by the clock
    # Name -> pattern with one group. `kv_cache_tokens`, `max_sequences` and `context` are held against ours.
    log_facts: Mapping[str, str] = field(default_factory=dict)
    log_notes: Mapping[str, str] = field(default_factory=dict)  # pattern -> what it means
    leftover_files: str | None = None  # a pattern for files that it holds open, and never removes

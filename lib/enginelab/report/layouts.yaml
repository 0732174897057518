# What each report holds. `run`, `report` and `publish` build their notebook from this file, so that
# nothing that is saved under notebooks/ reaches them. A test keeps those notebooks in step with it.
reports:
  engine_comparison:
    [answer, fleet, decision, highest_load, effects, throughput, frontier, latency, bottlenecks, replicas, labels,
     distributions, goodput, timeline, verdicts, quality, results, checks, provenance]
  quantization:
    [answer, fleet, decision, quality, highest_load, effects, throughput, latency, bottlenecks, replicas, labels,
     verdicts, results, checks, provenance]
  tuning:
    [answer, fleet, decision, tuning, candidates, bottlenecks, replicas, labels, distributions, quality, results,
     checks, provenance]
  decode_grid:
    [answer, fleet, decision, grid, speedups, effects, throughput, frontier, latency, bottlenecks, replicas, labels,
     distributions, goodput, timeline, verdicts, quality, results, checks, provenance]
  endpoint_profile:
    [answer, fleet, highest_load, profile, bottlenecks, labels, distributions, throughput, latency, timeline,
     results, checks, provenance]
  capacity:
    [answer, fleet, decision, capacity, cliff, bottlenecks, replicas, quality, plan, timeline, results, checks,
     provenance]
  compare_runs:
    [answer, fleet, decision, differences, highest_load, tuning, throughput, frontier, latency, bottlenecks,
     replicas, distributions, verdicts, quality, results, checks, provenances]
  published_claims:
    [summary, head_to_head, method, decode, post, bentoml, lmdeploy, guide, thread, yours, reproduce, extend,
     model]

# `views` names functions of `enginelab.show`, and `code` is any other cell.
sections:
  answer:
    views: [answer]
  fleet:
    heading: "## The fleet"
    text: >-
      What each arm needs to carry the study's `demand`, from its highest load within the SLO.
    views: [fleet]
  decision:
    heading: "## Where each arm stands"
    views: [decision]
  throughput:
    heading: "## Throughput"
    text: >-
      Output tokens of successful requests, over the time from the first send to the last token. Higher is
      better.
    views: [throughput]
  frontier:
    heading: "## Throughput against speed for each user"
    text: >-
      More users raise the total and slow each one down. Up and to the right is better.
    views: [frontier]
  latency:
    heading: "## Latency"
    text: >-
      TTFT is the wait for the first token, and TPOT the time for each token after it. Lower is better.
    views: [latency]
  bottlenecks:
    heading: "## What holds each arm back"
    text: >-
      A request waits, has its prompt read, and has its reply written. A long wait points to a limit that a
      setting can raise.
    views: [bottlenecks]
  replicas:
    heading: "## Each replica's load"
    text: >-
      The router's own count of the requests that it sent to each replica, and each replica's own queue.
    views: [replicas]
  distributions:
    heading: "## Distributions"
    text: >-
      Every successful request at one load. A curve further left is better, and a long flat top is a slow
      tail.
    views: [distributions]
  goodput:
    heading: "## Goodput and energy"
    text: >-
      Goodput counts only the requests that met every limit of the SLO. A failed request misses them.
    views: [goodput, energy]
  timeline:
    heading: "## Timeline"
    text: >-
      When each request waited and when it decoded, which shows queues and stalls that an average hides.
    views: [timeline]
  verdicts:
    heading: "## Verdicts"
    text: >-
      The arms are ranked at each load, with the repeat as the unit of evidence.
    views: [verdicts]
  highest_load:
    heading: "## The highest load"
    text: >-
      The highest load at which each arm met the SLO, found by bisection. An arrival rate also fails if the
      queue keeps growing.
    views: [capacity]
  effects:
    heading: "## What each setting did"
    text: >-
      Each value is set against the setting's first one, in pairs of arms that are otherwise the same. Speed is
      throughput, or at an arrival rate, the inverse of the median latency.
    views: [effects]
  labels:
    heading: "## Each kind of request"
    text: >-
      The SLO is judged on all requests together. Here each kind stands alone, with its repeats pooled.
    views: [labels]
  tuning:
    heading: "## What tuning gained"
    text: >-
      These figures come from new launches and new prompts, after the search, with the tuned and the untuned
      arm taking turns.
    views: [tuning]
  candidates:
    heading: "## What was tried"
    text: >-
      Each candidate changes one setting of the best one before it. Most had a single launch, so an effect of a
      few percent may be luck. These trials only chose the settings, and count in no ranking.
    views: [candidates]
  quality:
    heading: "## Answer quality"
    text: >-
      A faster format or engine is no gain if its answers are worse. An arm that fails a check here is not
      recommended.
    views: [quality]
  results:
    heading: "## Results"
    text: >-
      One row for each arm at each load, with its repeats pooled.
    views: [results]
  checks:
    heading: "## Checks"
    text: >-
      A ranking is fair only if the arms did the same work. An arm is left out where over 1% of its requests
      failed, its token totals are over 5% off, a cache or a shared GPU touched it, the load client fell
      behind, its model is broken, or its answers fail a quality check.
    views: [checks]
  provenance:
    heading: "## Provenance"
    text: >-
      What ran, and how to run it again.
    views: [provenance]
  grid:
    heading: "## The decode table"
    text: >-
      Throughput covers a whole batch, prefill included. The decode-only rate starts once every member has its
      first token.
    views: [grid_table, heat_maps]
  speedups:
    heading: "## Speed-up"
    text: >-
      Each arm against the study's `baseline`, or else its first arm. Blue is faster.
    views: [speedups]
  profile:
    heading: "## Statistics"
    text: >-
      TTFT is the wait for the first token, TPOT the time for each token after it, and a stall the longest gap
      within a reply.
    views: [profile]
  capacity:
    heading: "## Capacity"
    text: >-
      The most users for which each arm met the SLO, found by bisection. Each user thinks between turns, so
      fewer requests are in flight than users are connected.
    views: [capacity]
  cliff:
    heading: "## What sets the limit"
    text: >-
      The working set is every user's current history. While it stays in the cache, a turn prefills only its
      new tokens; after a miss it prefills the whole history, and stalls the others.
    views: [cache_cliff]
  plan:
    heading: "## By arithmetic"
    text: >-
      How many sequences fit beside the weights. These are predictions, and their ranges span the engine's
      runtime overhead.
    views: [plan]
  differences:
    heading: "## What differs"
    text: >-
      Any of these may explain a gap between the runs.
    views: [differences]
  provenances:
    heading: "## Provenance"
    text: >-
      What ran in each.
    views: [provenance]
  summary:
    code: published.summary()
  head_to_head:
    heading: "## Engine against engine"
    text: >-
      vLLM, SGLang and TensorRT-LLM with the same model, GPUs and requests, as GPUStack published them.
    code: published.head_to_head()
  method:
    heading: "## How the figures are checked"
    text: >-
      Each figure is held against a floor: the time that its bytes and FLOPs take at the datasheet's rates.
      Whatever a source leaves open is settled in its favour, so "possible" means only that the hardware does
      not rule it out. A source is marked *read* where we saw it, and *copied* where we saw a third party's
      copy.
  decode:
    heading: "## The decode table"
    text: >-
      DeepFusionKernel against SGLang and vLLM, by batch size and output length. The percentages in the table
      are shares of the hardware's ceiling.
    code: published.source("decode table")
  post:
    heading: "## The four-engine post"
    text: >-
      TensorRT-LLM, vLLM, TGI and LMDeploy on a quantized Llama 3.
    code: published.source("four-engine post")
  bentoml:
    heading: "## The BentoML study"
    text: >-
      The measurements that the post credits.
    code: published.source("BentoML study")
  lmdeploy:
    heading: "## LMDeploy's speed-ups"
    text: >-
      The vendor's own figures, which the post repeats.
    code: published.source("LMDeploy README")
  guide:
    heading: "## The GenAI-Perf guide"
    text: >-
      An example table from profiling TGI with images.
    code: published.source("GenAI-Perf guide")
  thread:
    heading: "## The 30-users thread"
    text: >-
      Advice on serving a team of coding agents from one GPU.
    code: published.source("30-users thread")
  yours:
    heading: "## Your own claims"
    code: published.yours()
  reproduce:
    heading: "## Reproduce"
    text: >-
      A ratio is given only where the model, precision, GPUs and load are the same.
    code: published.reproduced()
  extend:
    heading: "## Extend"
    text: >-
      These studies add what the authors left out. Until they are run, their cells are predictions, drawn
      hatched.
    code: published.extended()
  model:
    heading: "## How good is the speed model?"
    text: >-
      Its error in TPOT on public GPU results that were left out of its fit.
    code: published.speed_model()

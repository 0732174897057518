# Published figures. Each entry of `claims` inherits the keys around it; a key that is absent is one
# on which the source is silent. docs/published.md explains the keys.

- source: decode table
  citation: >-
    Zhang, Mo, Zhao and Mullins, "Deep Kernel Fusion for Transformers", arXiv:2602.11808, as listed at
    wizwand.com/paper/698eb00ac97a0b3e3b5e6734. The paper's own tables were not read. The precision, GPU
    count, prompt length and harness are from a copy of its code's README, whose commands are examples.
  url: https://arxiv.org/abs/2602.11808
  date: 2026-02
  evidence: copied
  metric: output_tokens_per_s
  definition: Output tokens a second, summed over a static batch; the sum is inferred from how it scales.
  model: Llama-3.1-70B
  quantization: 16-bit
  gpu: h100-sxm
  tp: 4
  input_tokens: 1
  assumed: the SXM variant of the H100
  claims:
    - engine: DeepFusionKernel  # a patched SGLang
      harness: offline
      study: h100-70b-decode
      claims:
        - {batch_size: 1, output_tokens: 1024, value: 61.22}
        - {batch_size: 1, output_tokens: 4096, value: 61.08}
        - {batch_size: 1, output_tokens: 16384, value: 60.72}
        - {batch_size: 4, output_tokens: 1024, value: 230.98}
        - {batch_size: 4, output_tokens: 4096, value: 234.61}
        - {batch_size: 4, output_tokens: 16384, value: 227.73}
        - {batch_size: 16, output_tokens: 1024, value: 894.32}
        - {batch_size: 16, output_tokens: 4096, value: 863.4}
        - {batch_size: 16, output_tokens: 16384, value: 764.57}
    - engine: sglang
      engine_version: 0.4.6.post4
      harness: offline
      study: h100-70b-decode
      claims:
        - {batch_size: 1, output_tokens: 1024, value: 60.2}
        - {batch_size: 1, output_tokens: 4096, value: 60.77}
        - {batch_size: 1, output_tokens: 16384, value: 60.18}
        - {batch_size: 4, output_tokens: 1024, value: 228.9}
        - {batch_size: 4, output_tokens: 4096, value: 219.48}
        - {batch_size: 4, output_tokens: 16384, value: 213.94}
        - {batch_size: 16, output_tokens: 1024, value: 878.08}
        - {batch_size: 16, output_tokens: 4096, value: 815.4}
        - {batch_size: 16, output_tokens: 16384, value: 732.18}
    - engine: vllm
      study: h100-70b-decode
      claims:
        - {batch_size: 1, output_tokens: 1024, value: 58.37}
        - {batch_size: 1, output_tokens: 4096, value: 58.7}
        - {batch_size: 1, output_tokens: 16384, value: 57.98}
        - {batch_size: 4, output_tokens: 1024, value: 227.69}
        - {batch_size: 4, output_tokens: 4096, value: 227.7}
        - {batch_size: 4, output_tokens: 16384, value: 218.73}
        - {batch_size: 16, output_tokens: 1024, value: 865.37}
        - {batch_size: 16, output_tokens: 4096, value: 850.33}
        - {batch_size: 16, output_tokens: 16384, value: 746.42}

- source: four-engine post
  citation: >-
    Julien of NLP Cloud, a forum post that compares TensorRT-LLM, vLLM, TGI and LMDeploy and credits
    BentoML's benchmarks. Its text was read; its address and date were not recovered.
  evidence: read
  model: Llama-3-70B
  quantization: 4-bit
  gpu: a100-80
  tp: 1
  claims:
    - metric: output_tokens_per_s
      study: a100-70b-q4
      definition: Not defined; BentoML's figure is generated tokens a second over all users.
      concurrency: 100
      assumed: one 80 GB card, as in the BentoML study
      claims:
        - {engine: tensorrt-llm, value: 700}
        - {engine: lmdeploy, value: 700}
        - {engine: vllm, value: 600, value_high: 650}
        - {engine: tgi, value: 600, value_high: 650}
    - metric: undefined_latency_ms
      definition: '"Latency" of a single request; not defined.'
      concurrency: 1
      assumed: the model and card of its throughput figures
      claims:
        - {engine: tensorrt-llm, value: 50, bound: under}
        - {engine: lmdeploy, value: 40, value_high: 60}
        - {engine: vllm, value: 60, value_high: 80}
        - {engine: tgi, value: 50, value_high: 70}

- source: BentoML study
  citation: >-
    Zhou, Zhao, Jiang and Sheng, BentoML's benchmark of inference backends. Read in a copy of its text; its
    charts are images and were not seen. The client is github.com/bentoml/llm-bench at 02eab0e.
  url: https://www.bentoml.com/blog/benchmarking-llm-inference-backends
  date: "2024-06-05"
  evidence: copied
  metric: output_tokens_per_s
  definition: >-
    Generated tokens a second over all users in 5 minutes, the 20 s ramp included; each chunk is
    tokenized again to count them. Prompts have 30 to 150 tokens and replies at most 512.
  harness: http
  gpu: a100-80
  tp: 1
  concurrency: 100
  claims:
    - model: Llama-3-70B
      quantization: 4-bit
      study: a100-70b-q4
      claims:
        - {engine: lmdeploy, engine_version: 0.4.0, value: 700, bound: up to}
        - engine: tensorrt-llm
          engine_version: 0.9.0
          metric: ttft_ms
          definition: To the first HTTP chunk.
          value: 6000
          bound: over
    - model: Llama-3-8B
      quantization: 16-bit
      study: a100-8b
      claims:
        - {engine: lmdeploy, engine_version: 0.4.0, value: 4000, bound: up to}
        - {engine: vllm, engine_version: 0.4.2, value: 2300, value_high: 2500}
        - {engine: tgi, engine_version: 2.0.4, value: 2300, value_high: 2500}
        - {engine: tensorrt-llm, engine_version: 0.9.0, value: 2300, value_high: 2500}

- source: LMDeploy README
  citation: The vendor's README and docs/en/quantization/w4a16.md, at 1263d5c.
  url: https://github.com/InternLM/lmdeploy
  evidence: read
  engine: lmdeploy
  metric: speedup
  claims:
    - date: 2024-01
      value: 1.8
      bound: up to
      against: vllm
      definition: Requests a second, over vLLM's.
      note: It gives no GPU, vLLM version or data set. Its one instance with a model is internlm2-20b.
    - date: 2023-08
      value: 2.4
      against: its own 16-bit weights
      quantization: 4-bit
      definition: Speed with 4-bit weights over that with FP16, inside TurboMind.
      note: The table that it links, of Llama-2 at batch 1 on an RTX 4090, has no FP16 column.

- source: GenAI-Perf guide
  citation: NVIDIA, "Profile Hugging Face TGI Models Using GenAI-Perf", its example output.
  url: https://github.com/triton-inference-server/perf_analyzer/blob/main/genai-perf/docs/huggingface_tgi.md
  evidence: read
  engine: tgi
  harness: http
  model: llava-v1.6-mistral-7b
  requests: 10
  claims:
    - metric: latency_ms
      definition: From a request to its whole reply.
      claims:
        - {statistic: mean, value: 6675.95}
        - {statistic: min, value: 234.82}
        - {statistic: p75, value: 1283.24}
        - {statistic: p90, value: 12134.14}
        - {statistic: p99, value: 50240.69}
        - {statistic: max, value: 54474.75}
    - metric: output_length
      definition: Tokens in a reply.
      claims:
        - {statistic: mean, value: 347.5}
        - {statistic: min, value: 3}
        - {statistic: p75, value: 59.75}
        - {statistic: p90, value: 647.2}
        - {statistic: p99, value: 2681.92}
        - {statistic: max, value: 2908}
    - metric: input_length
      definition: Tokens in a prompt.
      claims:
        - {statistic: mean, value: 10164.1}
        - {statistic: min, value: 7293}
        - {statistic: p75, value: 12112.75}
        - {statistic: p90, value: 12113}
        - {statistic: p99, value: 12113}
        - {statistic: max, value: 12113}
    - {metric: output_tokens_per_s, value: 52.05, definition: Output tokens over the run's duration.}
    - {metric: requests_per_s, value: 0.15, definition: Requests over the run's duration.}

- source: 30-users thread
  citation: >-
    Replies to "Nvidia H100(94GB VRAM) - should I run llama.cpp or vllm for 30 users inference?", on
    reddit.com/r/LocalLLaMA. Its text was read; its address and date were not recovered.
  evidence: read
  claims:
    - model: Qwen3.6-27B
      gpu: h100-nvl
      tp: 1
      context: 262144
      claims:
        - engine: llama.cpp
          quantization: q6_k
          assumed: the smaller of the two GGUF types that the question names
          claims:
            - {metric: sequence_gb, kv_dtype: float16, value: 10, definition: The cache of one full context.}
            - {metric: sequence_gb, kv_dtype: q8_0, value: 5, definition: The cache of one full context.}
            - {metric: sequences_that_fit, value: 11, value_high: 12, definition: Full slots beside the weights.}
        - engine: vllm
          quantization: fp8
          claims:
            - {metric: cache_gb, value: 60, definition: Memory left for the KV cache.}
            - {metric: cache_tokens, value: 1200000, value_high: 1500000, definition: With and without MTP.}
    - engine: vllm
      metric: speedup
      value: 3
      against: llama.cpp
      gpu: rtx-6000-pro
      definition: '"Faster", with the same model; not defined.'
    - engine: vllm
      metric: offloaded_cache_gb
      value: 10
      definition: KV cache that --cpu-offload-gb 10 is said to move to system memory.
      note: >-
        That flag moves weights, not the cache: vLLM's help for it says that part of the model is then loaded
        from CPU memory in each forward pass. A study's kv_offload_gb offloads the cache.

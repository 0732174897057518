# Single runs of each engine on its defaults, from github.com/gpustack/gpustack at 47277d79 (Apache-2.0): the
# first section of each page in docs/performance-lab. The client was `vllm bench serve` on ShareGPT. GPUs are
# counted from the command, since a page's own count may be of the whole machine. Lengths are means.
source: GPUStack lab
citation: GPUStack, its Inference Performance Lab.
evidence: read
metric: output_tokens_per_s
definition: Output tokens over the run's duration, on ShareGPT prompts.
harness: http
claims:
  - url: https://github.com/gpustack/gpustack/blob/47277d79/docs/performance-lab/glm-4.5-air/a100.md
    model: zai-org/GLM-4.5-Air
    quantization: 16-bit
    gpu: a100-80-sxm
    tp: 4
    concurrency: 1000
    input_tokens: 214
    output_tokens: 200
    claims:
      - engine: vllm
        engine_version: "0.11.0"
        command: vllm serve zai-org/GLM-4.5-Air -tp 4
        requests: 1000
        value: 1883.14
        latencies_ms: {ttft_p50: 37502.20, ttft_p99: 76635.16, tpot_p50: 101.18, tpot_p99: 210.38}
      - engine: sglang
        engine_version: "0.5.4.post2"
        command: python3 -m sglang.launch_server --model-path zai-org/GLM-4.5-Air --tp-size 4
        requests: 1000
        value: 2971.88
        latencies_ms: {ttft_p50: 14625.90, ttft_p99: 22760.64, tpot_p50: 129.31, tpot_p99: 2061.59}
  - url: https://github.com/gpustack/gpustack/blob/47277d79/docs/performance-lab/glm-4.5-air/h100.md
    model: zai-org/GLM-4.5-Air
    quantization: 16-bit
    gpu: h100-sxm
    tp: 4
    concurrency: 1000
    input_tokens: 214
    output_tokens: 200
    claims:
      - engine: vllm
        engine_version: "0.11.0"
        command: vllm serve zai-org/GLM-4.5-Air -tp 4
        requests: 1000
        value: 3815.71
        latencies_ms: {ttft_p50: 16164.27, ttft_p99: 19975.18, tpot_p50: 105.53, tpot_p99: 276.78}
      - engine: sglang
        engine_version: "0.5.4.post2"
        command: python3 -m sglang.launch_server --model-path zai-org/GLM-4.5-Air --tp-size 4
        requests: 1000
        value: 4532.66
        latencies_ms: {ttft_p50: 4175.32, ttft_p99: 8363.43, tpot_p50: 132.57, tpot_p99: 1165.96}
  - url: https://github.com/gpustack/gpustack/blob/47277d79/docs/performance-lab/glm-4.x/a100.md
    model: zai-org/GLM-4.6-FP8
    quantization: fp8
    gpu: a100-80-sxm
    tp: 8
    concurrency: 1000
    input_tokens: 214
    output_tokens: 200
    claims:
      - engine: vllm
        engine_version: "0.11.0"
        command: vllm serve zai-org/GLM-4.6-FP8 -tp 8
        requests: 1000
        value: 1345.12
        latencies_ms: {ttft_p50: 48308.20, ttft_p99: 106768.28, tpot_p50: 144.84, tpot_p99: 318.65}
  - url: https://github.com/gpustack/gpustack/blob/47277d79/docs/performance-lab/glm-4.x/h100.md
    model: zai-org/GLM-4.6-FP8
    quantization: fp8
    gpu: h100-sxm
    tp: 8
    concurrency: 1000
    input_tokens: 214
    output_tokens: 200
    claims:
      - engine: vllm
        engine_version: "0.11.0"
        command: vllm serve zai-org/GLM-4.6-FP8 -tp 8 --gpu-memory-utilization 0.85
        requests: 1000
        value: 1528.16
        latencies_ms: {ttft_p50: 26848.82, ttft_p99: 45890.42, tpot_p50: 273.93, tpot_p99: 1362.12}
      - engine: sglang
        engine_version: "0.5.3"
        command: python3 -m sglang.launch_server --model-path zai-org/GLM-4.6-FP8 --host 0.0.0.0 --port 8000 --tp-size 8
        requests: 1000
        value: 1831.30
        latencies_ms: {ttft_p50: 17493.70, ttft_p99: 32706.51, tpot_p50: 252.95, tpot_p99: 4790.60}
  - url: https://github.com/gpustack/gpustack/blob/47277d79/docs/performance-lab/gpt-oss-120b/a100.md
    model: openai/gpt-oss-120b
    quantization: mxfp4
    gpu: a100-80-sxm
    tp: 1
    concurrency: 1000
    input_tokens: 215
    output_tokens: 197
    claims:
      - engine: vllm
        engine_version: "0.11.0"
        command: vllm serve openai/gpt-oss-120b --max-model-len 32768
        requests: 1000
        value: 2276.40
        latencies_ms: {ttft_p50: 24822.43, ttft_p99: 59731.55, tpot_p50: 90.70, tpot_p99: 206.31}
      - engine: sglang
        engine_version: "0.5.3"
        command: python3 -m sglang.launch_server --model-path openai/gpt-oss-120b --host 0.0.0.0 --port 8000
        requests: 1000
        value: 329.69
        latencies_ms: {ttft_p50: 270126.72, ttft_p99: 550929.50, tpot_p50: 486.18, tpot_p99: 6656.59}
  - url: https://github.com/gpustack/gpustack/blob/47277d79/docs/performance-lab/gpt-oss-120b/h100.md
    model: openai/gpt-oss-120b
    quantization: mxfp4
    gpu: h100-sxm
    tp: 1
    concurrency: 1000
    input_tokens: 215
    output_tokens: 196
    claims:
      - engine: vllm
        engine_version: "0.10.2"
        command: vllm serve openai/gpt-oss-120b --max-model-len 32768
        requests: 1000
        value: 2901.05
        latencies_ms: {ttft_p50: 25973.43, ttft_p99: 54033.43, tpot_p50: 47.57, tpot_p99: 193.25}
      - engine: sglang
        engine_version: "0.5.3rc0"
        command: python3 -m sglang.launch_server --model-path openai/gpt-oss-120b --host 0.0.0.0 --port 8000
        requests: 1000
        value: 865.81
        latencies_ms: {ttft_p50: 139831.95, ttft_p99: 216875.56, tpot_p50: 39.11, tpot_p99: 345.30}
      - engine: tensorrt-llm
        engine_version: "1.0.0"
        command: trtllm-serve openai/gpt-oss-120b --max_seq_len 32768
        requests: 1000
        value: 1013.72
        latencies_ms: {ttft_p50: 49891.09, ttft_p99: 138440.71, tpot_p50: 213.25, tpot_p99: 790.11}
  - url: https://github.com/gpustack/gpustack/blob/47277d79/docs/performance-lab/gpt-oss-20b/a100.md
    model: openai/gpt-oss-20b
    quantization: mxfp4
    gpu: a100-80-sxm
    tp: 1
    concurrency: 1000
    input_tokens: 215
    output_tokens: 194
    claims:
      - engine: vllm
        engine_version: "0.11.0"
        command: vllm serve openai/gpt-oss-20b
        requests: 1000
        value: 4620.12
        latencies_ms: {ttft_p50: 13063.93, ttft_p99: 30306.72, tpot_p50: 45.15, tpot_p99: 110.58}
      - engine: sglang
        engine_version: "0.5.4.post2"
        command: python3 -m sglang.launch_server --model-path openai/gpt-oss-20b
        requests: 1000
        value: 265.99
        latencies_ms: {ttft_p50: 137990.65, ttft_p99: 274130.28, tpot_p50: 2508.45, tpot_p99: 46225.15}
  - url: https://github.com/gpustack/gpustack/blob/47277d79/docs/performance-lab/gpt-oss-20b/h100.md
    model: openai/gpt-oss-20b
    quantization: mxfp4
    gpu: h100-sxm
    tp: 1
    concurrency: 1000
    input_tokens: 215
    output_tokens: 194
    claims:
      - engine: vllm
        engine_version: "0.11.0"
        command: vllm serve openai/gpt-oss-20b
        requests: 1000
        value: 7817.03
        latencies_ms: {ttft_p50: 4791.97, ttft_p99: 8166.01, tpot_p50: 55.52, tpot_p99: 237.48}
      - engine: sglang
        engine_version: "0.5.4.post2"
        command: python3 -m sglang.launch_server --model-path openai/gpt-oss-20b
        requests: 1000
        value: 2679.49
        latencies_ms: {ttft_p50: 10326.68, ttft_p99: 11920.92, tpot_p50: 215.95, tpot_p99: 1052.78}
      - engine: tensorrt-llm
        engine_version: "1.2.0rc1"
        command: trtllm-serve openai/gpt-oss-20b
        requests: 1000
        value: 3615.45
        latencies_ms: {ttft_p50: 12024.20, ttft_p99: 22142.67, tpot_p50: 134.32, tpot_p99: 552.52}
  - url: https://github.com/gpustack/gpustack/blob/47277d79/docs/performance-lab/qwen3-14b/a100.md
    model: Qwen/Qwen3-14B
    quantization: 16-bit
    gpu: a100-sxm
    tp: 1
    concurrency: 1000
    input_tokens: 217
    output_tokens: 202
    claims:
      - engine: vllm
        engine_version: "0.11.0"
        command: vllm serve Qwen/Qwen3-14B
        requests: 1000
        value: 1887.31
        latencies_ms: {ttft_p50: 39151.17, ttft_p99: 83576.82, tpot_p50: 106.15, tpot_p99: 262.52}
      - engine: sglang
        engine_version: "0.5.5.post1"
        command: python3 -m sglang.launch_server --model-path Qwen/Qwen3-14B
        requests: 1000
        value: 2542.06
        latencies_ms: {ttft_p50: 19226.41, ttft_p99: 37314.85, tpot_p50: 185.18, tpot_p99: 2181.56}
      - engine: tensorrt-llm
        engine_version: "1.2.0rc1"
        command: trtllm-serve Qwen/Qwen3-14B
        requests: 1000
        value: 2770.99
        latencies_ms: {ttft_p50: 14210.29, ttft_p99: 37520.64, tpot_p50: 166.55, tpot_p99: 915.21}
  - url: https://github.com/gpustack/gpustack/blob/47277d79/docs/performance-lab/qwen3-14b/h100.md
    model: Qwen/Qwen3-14B
    quantization: 16-bit
    gpu: h100-sxm
    tp: 1
    concurrency: 1000
    input_tokens: 217
    output_tokens: 202
    study: h100-qwen3-14b
    claims:
      - engine: vllm
        engine_version: "0.11.0"
        command: vllm serve Qwen/Qwen3-14B
        requests: 1000
        value: 3173.92
        latencies_ms: {ttft_p50: 21872.31, ttft_p99: 31156.86, tpot_p50: 117.46, tpot_p99: 621.87}
      - engine: sglang
        engine_version: "0.5.5.post1"
        command: python3 -m sglang.launch_server --model-path Qwen/Qwen3-14B
        requests: 1000
        value: 4043.89
        latencies_ms: {ttft_p50: 8812.15, ttft_p99: 19581.07, tpot_p50: 118.67, tpot_p99: 1462.03}
      - engine: tensorrt-llm
        engine_version: "1.2.0rc1"
        command: trtllm-serve Qwen/Qwen3-14B
        requests: 1000
        value: 4000.99
        latencies_ms: {ttft_p50: 9088.74, ttft_p99: 24363.57, tpot_p50: 107.16, tpot_p99: 579.49}
  - url: https://github.com/gpustack/gpustack/blob/47277d79/docs/performance-lab/qwen3-235b-a22b/a100.md
    model: Qwen/Qwen3-235B-A22B-Instruct-2507
    quantization: 16-bit
    gpu: a100-80-sxm
    tp: 8
    concurrency: 1000
    input_tokens: 217
    output_tokens: 196
    claims:
      - engine: vllm
        engine_version: "0.11.0"
        command: vllm serve Qwen/Qwen3-235B-A22B-Instruct-2507 -tp 8
        requests: 1000
        value: 1798.14
        latencies_ms: {ttft_p50: 37597.63, ttft_p99: 77082.58, tpot_p50: 103.68, tpot_p99: 448.36}
      - engine: sglang
        engine_version: "0.5.5.post1"
        command: python3 -m sglang.launch_server --model-path Qwen/Qwen3-235B-A22B-Instruct-2507 --tp-size 8
        requests: 1000
        value: 2202.21
        latencies_ms: {ttft_p50: 15483.85, ttft_p99: 51960.77, tpot_p50: 163.74, tpot_p99: 1171.03}
  - url: https://github.com/gpustack/gpustack/blob/47277d79/docs/performance-lab/qwen3-235b-a22b/h100.md
    model: Qwen/Qwen3-235B-A22B-Instruct-2507
    quantization: 16-bit
    gpu: h100-sxm
    tp: 8
    concurrency: 1000
    input_tokens: 216
    output_tokens: 197
    claims:
      - engine: vllm
        engine_version: "0.11.0"
        command: vllm serve Qwen/Qwen3-235B-A22B-Instruct-2507 -tp 8
        requests: 984
        value: 4015.36
        latencies_ms: {ttft_p50: 8707.89, ttft_p99: 12940.37, tpot_p50: 114.67, tpot_p99: 342.35}
      - engine: sglang
        engine_version: "0.5.5.post1"
        command: python3 -m sglang.launch_server --model-path Qwen/Qwen3-235B-A22B-Instruct-2507 --tp-size 8
        requests: 984
        value: 3644.72
        latencies_ms: {ttft_p50: 6274.12, ttft_p99: 32860.14, tpot_p50: 102.70, tpot_p99: 841.80}
  - url: https://github.com/gpustack/gpustack/blob/47277d79/docs/performance-lab/qwen3-32b/a100.md
    model: Qwen/Qwen3-32B
    quantization: 16-bit
    gpu: a100-80-sxm
    tp: 1
    concurrency: 1000
    input_tokens: 217
    output_tokens: 201
    claims:
      - engine: vllm
        engine_version: "0.11.0"
        command: vllm serve Qwen/Qwen3-32B --max-model-len 32768
        requests: 1000
        value: 832.43
        latencies_ms: {ttft_p50: 105990.93, ttft_p99: 209863.50, tpot_p50: 123.31, tpot_p99: 563.16}
      - engine: sglang
        engine_version: "0.5.5.post1"
        command: python3 -m sglang.launch_server --model-path Qwen/Qwen3-32B
        requests: 1000
        value: 672.56
        latencies_ms: {ttft_p50: 141086.43, ttft_p99: 271684.04, tpot_p50: 66.68, tpot_p99: 149.79}
      - engine: tensorrt-llm
        engine_version: "1.2.0rc1"
        command: trtllm-serve Qwen/Qwen3-32B
        requests: 1000
        value: 987.91
        latencies_ms: {ttft_p50: 84356.20, ttft_p99: 171829.62, tpot_p50: 79.85, tpot_p99: 265.32}
  - url: https://github.com/gpustack/gpustack/blob/47277d79/docs/performance-lab/qwen3-32b/h100.md
    model: Qwen/Qwen3-32B
    quantization: 16-bit
    gpu: h100-sxm
    tp: 1
    concurrency: 1000
    input_tokens: 217
    output_tokens: 201
    claims:
      - engine: vllm
        engine_version: "0.11.0"
        command: vllm serve Qwen/Qwen3-32B
        requests: 1000
        value: 1131.55
        latencies_ms: {ttft_p50: 77291.46, ttft_p99: 153161.51, tpot_p50: 70.72, tpot_p99: 378.18}
      - engine: sglang
        engine_version: "0.5.5.post1"
        command: python3 -m sglang.launch_server --model-path Qwen/Qwen3-32B
        requests: 1000
        value: 814.03
        latencies_ms: {ttft_p50: 117738.49, ttft_p99: 230503.32, tpot_p50: 54.19, tpot_p99: 95.84}
      - engine: tensorrt-llm
        engine_version: "1.2.0rc1"
        command: trtllm-serve Qwen/Qwen3-32B
        requests: 1000
        value: 1280.04
        latencies_ms: {ttft_p50: 65325.76, ttft_p99: 133106.50, tpot_p50: 59.59, tpot_p99: 121.97}
  - url: https://github.com/gpustack/gpustack/blob/47277d79/docs/performance-lab/qwen3-8b/h100-latency.md
    model: Qwen/Qwen3-8B
    quantization: 16-bit
    gpu: h100-sxm
    tp: 1
    concurrency: 4
    input_tokens: 233
    output_tokens: 221
    claims:
      - engine: vllm
        engine_version: "0.11.0"
        command: vllm serve Qwen/Qwen3-8B
        requests: 100
        value: 496.88
        latencies_ms: {ttft_p50: 60.26, ttft_p99: 98.59, tpot_p50: 7.40, tpot_p99: 7.96}
      - engine: sglang
        engine_version: "0.5.3.post3"
        command: python3 -m sglang.launch_server --model-path Qwen/Qwen3-8B
        requests: 100
        value: 525.59
        latencies_ms: {ttft_p50: 27.25, ttft_p99: 43.35, tpot_p50: 7.14, tpot_p99: 7.90}
      - engine: tensorrt-llm
        engine_version: "1.2.0rc1"
        command: trtllm-serve Qwen/Qwen3-8B
        requests: 100
        value: 487.38
        latencies_ms: {ttft_p50: 45.46, ttft_p99: 134.71, tpot_p50: 7.58, tpot_p99: 10.15}

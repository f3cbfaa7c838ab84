# LiteLLM as a plain relay for the benchmarks: no database, cache, retries or downloads.
model_list:
  - model_name: gpt-4o
    litellm_params:
      model: openai/gpt-4o
      api_base: os.environ/OPENAI_BASE_URL
      api_key: none
general_settings:
  master_key: sk-bench-loopback-0123456789abcdef
  disable_spend_logs: true
litellm_settings:
  cache: false
  disable_hf_tokenizer_download: true
  num_retries: 0
  telemetry: false
router_settings:
  disable_cooldowns: true
  num_retries: 0

model_list:
  - model_name: quick
    litellm_params:
      model: openai/quick
      api_base: http://@UPSTREAM@/v1
      api_key: unused
general_settings:
  master_key: @API_KEY@

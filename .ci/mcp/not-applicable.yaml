# Scenarios, or `scenario:check`, that need what the gateway does not offer. docs/agents/mcp.md gives the reasons.
# The run fails on any other failure, and also when one of these starts to pass.
"2025-11-25":
  # Resources, prompts, completion and logging
  - resources-list
  - resources-read-text
  - resources-read-binary
  - resources-templates-read
  - resources-subscribe
  - resources-unsubscribe
  - prompts-list
  - prompts-get-simple
  - prompts-get-with-args
  - prompts-get-embedded-resource
  - prompts-get-with-image
  - completion-complete
  - logging-set-level
  - tools-call-with-logging
  # A stream, or a session that remembers
  - tools-call-with-progress
  - tools-call-sampling
  - tools-call-elicitation
  - elicitation-sep1034-defaults
  - elicitation-sep1330-enums
  - server-sse-polling
  - server-sse-multiple-streams
  # A tool of the suite's own design
  - tools-call-mixed-content
  - json-schema-2020-12

"2026-07-28":
  # Resources, prompts and completion
  - resources-list
  - resources-read-text
  - resources-read-binary
  - resources-templates-read
  - sep-2164-resource-not-found
  - prompts-list
  - prompts-get-simple
  - prompts-get-with-args
  - prompts-get-embedded-resource
  - prompts-get-with-image
  - completion-complete
  - input-required-result-non-tool-request
  - caching:sep-2549-prompts-list-caching-hints
  - caching:sep-2549-resources-list-caching-hints
  - caching:sep-2549-resources-templates-list-caching-hints
  # A stream
  - tools-call-with-progress
  # Sampling and roots
  - input-required-result-basic-sampling
  - input-required-result-basic-list-roots
  - input-required-result-multiple-input-requests
  - input-required-result-capability-check
  - server-stateless:sep-2575-server-rejects-undeclared-capability
  - server-stateless:sep-2575-missing-capability-http-400
  # State between rounds
  - input-required-result-request-state
  - input-required-result-multi-round
  - input-required-result-tampered-state
  # Arguments in headers
  - http-custom-header-server-validation
  # A tool of the suite's own design
  - tools-call-mixed-content
  - json-schema-2020-12

#!/usr/bin/env bash
# Records the replies of a real SGLang that the adapter's tests replay.
#
#   sglang.sh serve distilgpt2 --port 8003 --context-length 2048 --max-total-tokens 256 --enable-metrics --enable-cache-report
#   record-sglang.sh http://127.0.0.1:8003 >internal/worker/engine/sglang/testdata/recorded.jsonl
#
# Each line of the output is one exchange. Needs curl and jq.
set -euo pipefail
url=${1:?usage: $0 ENGINE_URL}
reply=$(mktemp)
trap 'rm -f "$reply"' EXIT

# exchange NAME PATH [BODY] sends BODY as it is, or a GET without one.
exchange() {
  local args=(--silent --show-error --no-buffer --max-time 300 --output "$reply") head text
  [[ -n ${3:-} ]] && args+=(--header 'Content-Type: application/json' --data-binary "$3")
  head=$(curl "${args[@]}" --write-out '%{http_code} %{content_type}' "$url$2")
  if [[ $2 == /server_info ]]; then # half of it repeats the rest, and some is about the recording machine
    text=$(jq --compact-output 'del(.internal_states, .launch_command, (.. | strings | select(startswith("/"))))' "$reply")
    printf %s "$text" >"$reply"
  fi
  jq --null-input --compact-output --arg name "$1" --arg path "$2" --arg request "${3:-}" --arg head "$head" \
    --rawfile reply "$reply" \
    '{$name, $path, $request, status: ($head[:3] | tonumber), content_type: $head[4:], $reply}'
}

# post NAME PATH EXPRESSION sends the value of a jq expression.
post() { exchange "$1" "$2" "$(jq --null-input --compact-output "$3")"; }

# aborted NAME PATH EXPRESSION posts a stream, and has the engine abort it once it has begun.
aborted() {
  : >"$reply"
  post "$1" "$2" "$3 + {rid: \"$1\", stream: true}" &
  until [[ -s $reply ]]; do sleep 0.1; done
  curl --silent --show-error --fail --output /dev/null --header 'Content-Type: application/json' \
    --data "{\"rid\":\"$1\"}" "$url/abort_request"
  wait $!
}

model='model: "distilgpt2"'
messages='messages: [{role: "user", content: "Name a city."}]'
common="$model, max_tokens: 3, temperature: 0, ignore_eos: true"
usage='stream: true, stream_options: {include_usage: true}'
continued='messages: [{role: "user", content: "Count."}, {role: "assistant", content: "One, two,"}], continue_final_message: true'
chat() { post "chat-$1" /v1/chat/completions "{$messages, $common} + {${2:-}}"; }
completion() { post "completion-$1" /v1/completions "{prompt: \"red green\", $common} + {${2:-}}"; }

for path in /v1/models /model_info /server_info /ready; do exchange "${path##*/}" $path; done
exchange loads '/v1/loads?include=core'
# A GET shows whether a POST route is mounted.
for path in /v1/{chat/completions,completions,responses,responses/none/cancel,messages,messages/count_tokens} \
  /inference/v1/generate /{generate,tokenize,detokenize,pooling,classify,score,rerank} \
  /v1/{embeddings,classify,score,rerank} /v2/rerank /v1/audio/{transcriptions,translations}; do
  exchange "get $path" "$path"
done

chat timed 'return_meta_info: true'
chat one-token 'return_meta_info: true, max_tokens: 1'
chat n2 'return_meta_info: true, n: 2'
chat stream "$usage"
chat continued "return_meta_info: true, $continued, add_generation_prompt: false"
chat no-generation-prompt 'return_meta_info: true, add_generation_prompt: false'
chat too-long 'return_meta_info: true, max_tokens: 1000'
completion plain
completion longest 'prompt: [range(250) | 100], max_tokens: 1'
completion too-long 'prompt: [range(251) | 100], max_tokens: 1'
post generate /generate '{text: "red green", sampling_params: {max_new_tokens: 3, temperature: 0}}'
post generate-stream /generate '{text: "red green", sampling_params: {max_new_tokens: 3, temperature: 0}, stream: true}'
post embeddings /v1/embeddings "{$model, input: \"red\"}"

post count-prompt /tokenize '{prompt: "red green"}'
post count-chat /tokenize "{$messages, $common, return_meta_info: true} | del(.max_tokens)"
post count-continued /tokenize "{$continued, $common, return_meta_info: true} | del(.max_tokens)"
post tokenize /tokenize "{$model, prompt: \"red green\"}"
post tokenize-continued /tokenize "{$model, $continued}"
post detokenize /detokenize "{$model, tokens: [50256, 445, 4077], skip_special_tokens: false}"

aborted chat-aborted /v1/chat/completions "{$messages, $common, max_tokens: 200}"
aborted generate-aborted /generate '{text: "red green", sampling_params: {max_new_tokens: 200, ignore_eos: true}}'
exchange loads-later '/v1/loads?include=core'

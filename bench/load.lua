-- wrk script. Arguments: the kind of work, a prefix that makes ids unique, and a file of credentials
-- whose first line is the approver's key and whose other lines are run tokens.
local prefix, approver
local tokens, follow_ups, sent = {}, {}, 0
local threads = {}
kind, completed, wrong = nil, 0, 0

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  kind, prefix = args[1], args[2]
  for line in io.lines(args[3]) do
    if approver then table.insert(tokens, line) else approver = line end
  end
  if kind == "proxy" then
    -- nginx gets one fixed request and no script on the way back, which is as fast as wrk can drive it.
    local fixed = wrk.format("GET", "/tenants/bench/payments/1")
    wrk.request, request, response = function() return fixed end, nil, nil
  end
end

local function http(method, path, credential, body)
  local headers = { Authorization = "Bearer " .. credential, ["Content-Type"] = "application/json" }
  return wrk.format(method, path, headers, body)
end

local calls = {
  read = '{"tool":"get_payment","arguments":{"payment_id":"%s"}}',
  denial = '{"tool":"credit","arguments":{"payment_id":"%s","amount_minor":9000}}',
  cycle = '{"tool":"refund","arguments":{"payment_id":"%s","amount_minor":1000}}',
}

function request()
  local follow_up = table.remove(follow_ups)
  if follow_up then return follow_up end
  sent = sent + 1
  local id, token = prefix .. "-" .. sent, tokens[sent % #tokens + 1]
  return http("POST", "/v1/actions", token, calls[kind]:format(id))
end

local endings = { read = '"status":"succeeded"', denial = '"rule":"within-limit"' }

function response(status, _, body)
  if status ~= 200 then
    wrong = wrong + 1
  elseif kind ~= "cycle" then
    if body:find(endings[kind], 1, true) then completed = completed + 1 else wrong = wrong + 1 end
  else
    local id, state = body:match('"id":"(act_%w+)".-"status":"(%a+)"')
    if state == "pending" then
      local approval = '{' .. body:match('"hash":"%x+"') .. '}'
      table.insert(follow_ups, http("POST", "/v1/actions/" .. id .. "/approve", approver, approval))
    elseif state == "approved" then
      table.insert(follow_ups, http("GET", "/v1/actions/" .. id .. "?wait=10", approver))
    elseif state == "succeeded" then
      completed = completed + 1
    else
      wrong = wrong + 1
    end
  end
end

function done(summary, latency)
  local errors, thread = summary.errors, threads[1]
  local failed = thread:get("wrong") + errors.connect + errors.read + errors.write + errors.timeout + errors.status
  local right = thread:get("kind") == "proxy" and summary.requests or thread:get("completed")
  print(('{"completed":%d,"wrong":%d,"seconds":%f,"p50_ms":%f,"p99_ms":%f}'):format(
    right, failed, summary.duration / 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3))
end

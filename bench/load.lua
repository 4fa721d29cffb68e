-- wrk script. Arguments: a prefix that makes ids unique, a file of credentials whose first line is the approver's key
-- and whose other lines are run tokens, the kind of work, and a model call's file, a page's cookie, the rule
-- that must deny, or an MCP revision and tool.
local prefix, approver
local tokens, follow_ups, threads, sent = {}, {}, {}, 0
kind, completed, wrong = nil, 0, 0

local function http(method, path, credential, body)
  local headers = { Authorization = "Bearer " .. credential, ["Content-Type"] = "application/json" }
  return wrk.format(method, path, headers, body)
end

local calls = {
  read = '{"tool":"get_payment","arguments":{"payment_id":"%s"}}',
  denial = '{"tool":"credit","arguments":{"payment_id":"%s","amount_minor":9000}}',
  cycle = '{"tool":"refund","arguments":{"payment_id":"%s","amount_minor":1000}}',
}

local function call(number)
  return http("POST", "/v1/actions", tokens[number % #tokens + 1], calls[kind]:format(prefix .. "-" .. number))
end

local CURRENCIES, REASONS = { "USD", "EUR", "GBP" }, { "damaged", "late", "missing" }
local VOUCHER = '{"customer_id":"customer-1","order_id":"order-%s-%d","currency":"%s","reason":"%s",'
  .. '"quantities":[%d,%d,%d],"amount_minor":%d}'

-- Passes five rules, and asks for more than the sixth allows.
local function voucher(is_peer, number)
  local arguments = VOUCHER:format(prefix, number, CURRENCIES[number % 3 + 1], REASONS[number % 7 % 3 + 1],
    number % 10 + 1, number % 7 + 1, number % 4 + 1, 5000 + number)
  local token = tokens[number % #tokens + 1]
  if is_peer then
    return http("POST", wrk.path, token, '{"input":{"subject":"customer-1","arguments":' .. arguments .. "}}")
  end
  return http("POST", "/v1/actions", token, '{"tool":"voucher","arguments":' .. arguments .. "}")
end

local function expect_a_denial(rule)
  local named = '"rule":"' .. rule .. '"'
  return function(_, _, body)
    if not (body:find('"status":"denied"', 1, true) and body:find(named, 1, true)) then wrong = wrong + 1 end
  end
end

local STATELESS_META = ',"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28",'
  .. '"io.modelcontextprotocol/clientCapabilities":{}}'

local function mcp_call(revision, tool, number)
  local headers = {
    Authorization = "Bearer " .. tokens[number % #tokens + 1],
    Accept = "application/json, text/event-stream",
    ["Content-Type"] = "application/json",
    ["MCP-Protocol-Version"] = revision,
  }
  local is_stateless = revision >= "2026"
  if is_stateless then headers["Mcp-Method"], headers["Mcp-Name"] = "tools/call", tool end
  local params = ('"name":"%s","arguments":{"payment_id":"%s-%d"}'):format(tool, prefix, number)
  local message = '{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{%s%s}}'
  return wrk.format("POST", "/mcp", headers, message:format(number, params, is_stateless and STATELESS_META or ""))
end

local function expect_a_payment(_, _, body)
  if not body:find("customer-1", 1, true) then wrong = wrong + 1 end
end

local function in_turn(count, make)
  local prepared = {}
  for number = 1, count do prepared[number] = make(number) end
  return function()
    sent = sent + 1
    return prepared[sent % count + 1]
  end
end

local function next_step_of_a_cycle()
  sent = sent + 1
  return table.remove(follow_ups) or call(sent)
end

local function follow_a_cycle(_, _, body)
  local id, state = body:match('"id":"(act_%w+)".-"status":"(%a+)"')
  if state == "pending" then
    local approval = "{" .. body:match('"hash":"%x+"') .. "}"
    table.insert(follow_ups, http("POST", "/v1/actions/" .. id .. "/approve", approver, approval))
  elseif state == "approved" then
    table.insert(follow_ups, http("GET", "/v1/actions/" .. id .. "?wait=10", approver))
  elseif state == "succeeded" then
    completed = completed + 1
  else
    wrong = wrong + 1
  end
end

function setup(thread)
  table.insert(threads, thread)
end

-- wrk shares the cores with what it measures. So where a request does not depend on an answer, requests are made
-- beforehand and only the status is read; the ledger then shows what the answers were.
function init(args)
  prefix, kind = args[1], args[3]
  for line in io.lines(args[2]) do
    if approver then table.insert(tokens, line) else approver = line end
  end
  if kind == "cycle" then
    request, response = next_step_of_a_cycle, follow_a_cycle
  elseif kind == "model" then
    local body = assert(io.open(args[4], "rb")):read("*a")
    request = in_turn(#tokens, function(number) return http("POST", wrk.path, tokens[number], body) end)
  elseif kind == "mcp" then
    request = in_turn(8 * #tokens, function(number) return mcp_call(args[4], args[5], number) end)
    -- A peer has no ledger to show what its answers were.
    if args[6] == "peer" then response = expect_a_payment end
  elseif kind == "decision" then
    request = in_turn(8 * #tokens, function(number) return voucher(args[5] == "peer", number) end)
    response = expect_a_denial(args[4])
  elseif kind == "page" then
    wrk.headers.Cookie = args[4]
  elseif calls[kind] then
    request = in_turn(8 * #tokens, call)
  end
end

function done(summary, latency)
  local errors, thread = summary.errors, threads[1]
  local failed = thread:get("wrong") + errors.connect + errors.read + errors.write + errors.timeout + errors.status
  local right = thread:get("kind") == "cycle" and thread:get("completed") or summary.requests
  print(('{"completed":%d,"wrong":%d,"seconds":%f,"p50_ms":%f,"p99_ms":%f}'):format(
    right, failed, summary.duration / 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3))
end

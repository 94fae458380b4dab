-- Posts a folder's numbered bodies in turn, and prints when each answer came.
local ffi = require("ffi")
ffi.cdef [[typedef struct { long seconds, nanoseconds; } moment; int clock_gettime(int, moment *);]]
local MONOTONIC, now = 1, ffi.new("moment")
local bodies, sent, threads = {}, 0, {}
local path, streams, retry_prefix
answered = {}

function setup(thread) table.insert(threads, thread) end

function init(args)
  path, streams, retry_prefix = args[3], tonumber(args[4]), args[6]
  wrk.headers["Content-Type"] = args[5]
  for i = 1, tonumber(args[2]) do
    local file = assert(io.open(args[1] .. "/" .. i, "rb"))
    bodies[i] = file:read("*a")
    file:close()
  end
end

function request()
  sent = sent + 1
  if retry_prefix then wrk.headers["Idempotency-Key"] = retry_prefix .. sent end
  return wrk.format("POST", path:format(sent % streams), nil, bodies[sent % #bodies + 1])
end

function response()
  ffi.C.clock_gettime(MONOTONIC, now)
  table.insert(answered, tonumber(now.seconds) + tonumber(now.nanoseconds) / 1e9)
end

function done(summary, latency)
  local e = summary.errors
  print(string.format('{"failures": %d, "median": %f, "p99": %f, "answered": [%s]}',
    e.connect + e.read + e.write + e.status + e.timeout, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3,
    table.concat(threads[1]:get("answered"), ",")))
end

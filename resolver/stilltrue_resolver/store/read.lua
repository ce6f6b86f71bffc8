#!lua flags=no-writes
-- Reads rows and pages of the index, for several tenants of one shard, at one moment.
--
-- KEYS     the shard's offsets; then each tenant's rows and index
-- ARGV[1]  JSON: [whether to return the offsets, then each tenant's count of rows and of spans]
-- ARGV[2…] each tenant's row names, then four arguments a span: command, from, to, size
-- Returns  [offsets, rows of the first tenant, each of its spans, rows of the second, …]

local plan = cjson.decode(ARGV[1])
local found = { plan[1] and redis.call("HGETALL", KEYS[1]) or {} }
local CHUNK = 4000 -- `unpack` fails near 8,000 values
local at = 2

for tenant = 2, #plan, 2 do
  local last = at + plan[tenant] - 1
  local rows = at <= last and redis.call("HMGET", KEYS[tenant], unpack(ARGV, at, math.min(at + CHUNK - 1, last))) or {}
  for first = at + CHUNK, last, CHUNK do
    for _, row in ipairs(redis.call("HMGET", KEYS[tenant], unpack(ARGV, first, math.min(first + CHUNK - 1, last)))) do
      rows[#rows + 1] = row
    end
  end
  found[#found + 1] = rows
  at = last + 1
  for _ = 1, plan[tenant + 1] do
    found[#found + 1] = redis.call(ARGV[at], KEYS[tenant + 1], ARGV[at + 1], ARGV[at + 2], "LIMIT", 0, ARGV[at + 3])
    at = at + 4
  end
end
return found

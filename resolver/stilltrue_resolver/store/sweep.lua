#!lua flags=no-writes
-- Names some of a tenant's rows.
--
-- KEYS[1]  the tenant's rows
-- ARGV     the server that gave the cursor, the cursor
-- Returns  [this server, next cursor or "0" at the end, names]

-- A cursor means nothing to another process, so after a restart or a failover, start again.
local info = redis.pcall("INFO", "server")
local server = type(info) == "string" and string.match(info, "run_id:(%w+)") or "unknown"
local cursor, entries = unpack(redis.call("HSCAN", KEYS[1], server == ARGV[1] and ARGV[2] or "0", "COUNT", 200))
local names = {}
for n = 1, #entries, 2 do names[#names + 1] = entries[n] end
return { server, cursor, names }

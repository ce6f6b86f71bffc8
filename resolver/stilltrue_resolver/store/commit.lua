#!lua
-- Writes independent groups of changes to one shard. It knows no rule, and reads no row's inside.
--
-- KEYS     the shard's offsets, jobs and ledger; then the rows and index of each tenant
-- ARGV[1]  JSON: [fence, groups, now in ms, a random mark]
--            fence   [[partition, offset last seen or "", new offset], …]
--            groups  [[step, …], …], each group's `expect` steps first
--            step    [action, place in KEYS, first place in ARGV, last place in ARGV]
-- Returns  false if the fence fails; else [number of scans owed, places of refused groups, …]

local OFFSETS, JOBS, LEDGER = KEYS[1], KEYS[2], KEYS[3]
local ANY_WATCHED, WATCHED, SEP = "W", "w", "\254"
local CHUNK = 4000 -- `unpack` fails near 8,000 values
local fence, groups, now, mark = unpack(cjson.decode(ARGV[1]))
local outcome = { 0 }

-- Names, then as many values; "" stands for an absent row.
local function as_expected(rows, first, last)
  local count = (last - first + 1) / 2
  for from = first, first + count - 1, CHUNK do
    local to = math.min(from + CHUNK - 1, first + count - 1)
    local stored = redis.call("HMGET", rows, unpack(ARGV, from, to))
    for n = 1, #stored do
      if (stored[n] or "") ~= ARGV[from + count + n - 1] then return false end
    end
  end
  return true
end

local function in_chunks(command, key, first, last)
  for from = first, last, CHUNK do
    redis.call(command, key, unpack(ARGV, from, math.min(from + CHUNK - 1, last)))
  end
end

-- Only here can no watcher slip in between the write and the decision to scan.
local function owe_scans(rows, scan_prefix, first, last)
  for from = first, last, CHUNK do
    local counts = {}
    for at = from, math.min(from + CHUNK - 1, last), 2 do counts[#counts + 1] = WATCHED .. ARGV[at] end
    for n, count in ipairs(redis.call("HMGET", rows, unpack(counts))) do
      if count then
        local scan = scan_prefix .. ARGV[from + 2 * (n - 1)]
        redis.call("HSET", LEDGER, scan, mark) -- a scan under way sees this, and goes round again
        redis.call("ZADD", JOBS, "NX", now, scan)
        outcome[1] = outcome[1] + 1
      end
    end
  end
end

-- The prefix of the tenant's scan jobs, then names and values in turn.
local function write(key, first, last)
  in_chunks("HSET", KEYS[key], first + 1, last)
  if redis.call("HEXISTS", KEYS[key], ANY_WATCHED) == 1 then
    owe_scans(KEYS[key], ARGV[first], first + 1, last)
  end
end

-- A row's name, then its watchers.
local function refile(key, first, last, adding)
  local rows, index, counter = KEYS[key], KEYS[key + 1], WATCHED .. ARGV[first]
  local change = 0
  for from = first + 1, last, CHUNK / 2 do
    local args = {}
    for at = from, math.min(from + CHUNK / 2 - 1, last) do
      if adding then args[#args + 1] = "0" end
      args[#args + 1] = counter .. SEP .. ARGV[at]
    end
    local count = redis.call(adding and "ZADD" or "ZREM", index, unpack(args))
    change = change + (adding and count or -count)
  end
  local count = redis.call("HINCRBY", rows, counter, change)
  if count == 0 then
    redis.call("HDEL", rows, counter)
  elseif count == change then
    redis.call("HSETNX", rows, ANY_WATCHED, "1")
  end
end

for _, partition in ipairs(fence) do
  if (redis.call("HGET", OFFSETS, partition[1]) or "") ~= partition[2] then return false end
end

for place, steps in ipairs(groups) do
  for _, step in ipairs(steps) do
    local action, key, first, last = step[1], step[2], step[3], step[4]
    if action == "expect" then
      if not as_expected(KEYS[key], first, last) then
        outcome[#outcome + 1] = place - 1
        break
      end
    elseif action == "write" then
      write(key, first, last)
    elseif action == "watch" or action == "unwatch" then
      refile(key, first, last, action == "watch")
    else
      in_chunks(action, KEYS[key], first, last)
    end
  end
end

if #outcome == 1 then
  for _, partition in ipairs(fence) do
    if partition[3] ~= partition[2] then redis.call("HSET", OFFSETS, partition[1], partition[3]) end
  end
end
return outcome

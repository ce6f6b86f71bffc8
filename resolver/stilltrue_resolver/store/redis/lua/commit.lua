#!lua
-- Writes independent groups of changes to one shard. It never decodes a row.
--
-- KEYS     the shard's offsets, jobs and bookkeeping; then every key that a step names
-- ARGV[1]  MessagePack: [fence, steps, now in ms, a random token, part, parts]
--            fence   [partitions, their expected offsets or "", [partition, new offset, …]]
--            steps   one flat list; each step is an action, a key, a count and so many items
--                      GROUP             begins a group, whose EXPECT steps come first
--                      EXPECT, WRITE     a tenant's rows; a name and a value for each row
--                      WATCH, UNWATCH    a tenant's rows; its index, a row's name, the watchers
--                      a Redis command   its key; its arguments
--            part    which of the commit's calls this is, from 1; they share a token and a fence
-- Returns  false if the fence fails;
--          else [the number of groups, fan-outs enqueued, positions of refused groups, …]

local OFFSETS, JOBS, BOOKKEEPING = KEYS[1], KEYS[2], KEYS[3]
-- The row WATCHED .. name counts the watchers of the row `name`. ANY_WATCHED is set once a tenant
-- has had any watcher.
local ANY_WATCHED, WATCHED, SEP = "W", "w", "\254"
local FANOUT = "s" -- starts a fan-out job, as in state/jobs.py
local PARTS_WRITTEN = "\254parts" -- a row of the bookkeeping, only between a commit's calls
local CHUNK = 3990 -- as MAX_ITEMS in pipelines.py; `unpack` fails near 8,000 values
local GROUP, EXPECT, WRITE, WATCH, UNWATCH = 0, 1, 2, 3, 4
local call, unpack, min = redis.call, unpack, math.min
local fence, steps, now, token, part, parts = unpack(cmsgpack.unpack(ARGV[1]))
local outcome = { 0, 0 }

-- Runs a command on some items of a list, and returns the total of what it says that it changed.
local function on_all(command, key, list, first, last)
  local count = 0
  for at = first, last, CHUNK do
    count = count + call(command, key, unpack(list, at, min(at + CHUNK - 1, last)))
  end
  return count
end

-- Returns whether each named row has its expected value, where nil expects no row.
local function as_expected(rows, first, last)
  for at = first, last, 2 do
    if call("HGET", rows, steps[at]) ~= (steps[at + 1] or false) then return false end
  end
  return true
end

-- Enqueues a fan-out for each written row that has watchers. This is decided inside the script,
-- so that no watcher can be added between the write and the decision.
local function enqueue_fanouts(rows, first, last)
  if call("HEXISTS", rows, ANY_WATCHED) == 0 then return end
  local tenant = rows:sub(#BOOKKEEPING + 1) -- the bookkeeping is the tenant with no name
  for at = first, last, 2 do
    if call("HEXISTS", rows, WATCHED .. steps[at]) == 1 then
      local job = FANOUT .. tenant .. SEP .. steps[at]
      call("HSET", BOOKKEEPING, job, token) -- makes a fan-out under way run once more
      call("ZADD", JOBS, "NX", now, job)
      outcome[2] = outcome[2] + 1
    end
  end
end

-- Adds or removes watchers of a row, and keeps their count.
local function set_watchers(rows, first, last, adding)
  local index, counter, members = steps[first], WATCHED .. steps[first + 1], {}
  for at = first + 2, last do
    if adding then members[#members + 1] = "0" end
    members[#members + 1] = counter .. SEP .. steps[at]
  end
  local changed = on_all(adding and "ZADD" or "ZREM", index, members, 1, #members)
  local change = adding and changed or 0 - changed
  local count = call("HINCRBY", rows, counter, change)
  if count == 0 then
    call("HDEL", rows, counter)
  elseif count == change then
    call("HSETNX", rows, ANY_WATCHED, "1")
  end
end

local partitions, expected_offsets, new_offsets = unpack(fence)
for first = 1, #partitions, CHUNK do
  local stored = call("HMGET", OFFSETS, unpack(partitions, first, min(first + CHUNK - 1, #partitions)))
  for n, offset in ipairs(stored) do
    if (offset or "") ~= expected_offsets[first + n - 1] then return false end
  end
end

local last, is_refused = 0, false
while steps[last + 1] do
  local action, key, first = steps[last + 1], steps[last + 2], last + 4
  last = last + 3 + steps[last + 3]
  if action == GROUP then
    outcome[1], is_refused = outcome[1] + 1, false
  elseif is_refused then -- skip the rest of the group
  elseif action == EXPECT then
    is_refused = not as_expected(key, first, last)
    if is_refused then outcome[#outcome + 1] = outcome[1] - 1 end
  elseif action == WRITE then
    on_all("HSET", key, steps, first, last)
    enqueue_fanouts(key, first, last)
  elseif action == WATCH or action == UNWATCH then
    set_watchers(key, first, last, action == WATCH)
  else
    on_all(action, key, steps, first, last)
  end
end

-- The offsets move in the last part, and only if every part has written all its groups.
local all_written = #outcome == 2
if part > 1 then
  all_written = all_written and call("HGET", BOOKKEEPING, PARTS_WRITTEN) == token .. (part - 1)
  call("HDEL", BOOKKEEPING, PARTS_WRITTEN)
end
if all_written and part < parts then
  call("HSET", BOOKKEEPING, PARTS_WRITTEN, token .. part)
elseif all_written then
  on_all("HSET", OFFSETS, new_offsets, 1, #new_offsets)
end
return outcome

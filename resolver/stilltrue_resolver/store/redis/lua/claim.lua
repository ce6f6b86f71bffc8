#!lua
-- Claims jobs of one shard that are due, by postponing them until the claim runs out.
--
-- KEYS     the shard's jobs, scored by when each is due; its bookkeeping
-- ARGV     now, end of the claim (both in ms), most bytes, a random fraction, most jobs, and
--          the busy lanes in MessagePack: [[tenant or nil for all, is urgent], …]
-- Returns  the jobs, urgent ones first, and each lane's oldest first
--
-- Tenants take turns, so that one tenant's backlog does not hold up the others. Each tenant hashes
-- to two lanes, one of them for urgent jobs. A lane is the range of scores from its number up to
-- the next. A job that is due is first moved to its lane, with its due time as the score's
-- fraction. Jobs are then claimed a few at a time from each lane, starting at a random one.
--
-- Only a claim gives a job a due time with a fraction. That is how a lapsed claim is recognised.

local JOBS, BOOKKEEPING, NOW = KEYS[1], KEYS[2], ARGV[1]
local UNTIL = string.format("%.1f", ARGV[2] - 0.5)
local LAPSES = "l" -- see store/protocol.py
local LANES, FRACTION = 1024, 2 ^ -43 -- a lane and a due time just fit a double's 53 bits
local URGENT = LANES / 2 -- the lanes below this one
local SORT_JOBS, SORT_BYTES = 5000, 2000000 -- the most that one call moves into lanes
local MOST_JOBS = tonumber(ARGV[5]) -- from the urgent lanes, and again from the others
local JOBS_PER_TURN = 4

local function lane_number(tenant, is_urgent)
  return tonumber(redis.sha1hex(tenant or ""):sub(1, 4), 16) % URGENT + (is_urgent and 0 or URGENT)
end

-- A fan-out is "s", the tenant, byte 254 and a row's name. Any other job is a MessagePack array
-- that starts with its tag and its tenant. See state/jobs.py, and `lane_of` in store/protocol.py.
local function lane_of(job)
  if job:sub(1, 1) == "s" then return lane_number(job:sub(2, job:find("\254", 2, true) - 1)) end
  local _, tag, tenant = cmsgpack.unpack_limit(job, 2, 1)
  return lane_number(tenant, tag == "Erasure" or tag == "Send" or tag == "Notify")
end

-- Moves jobs that are due into their lanes, and counts the claims that have run out.
local function sort_into_lanes()
  local jobs, bytes = SORT_JOBS, SORT_BYTES
  while jobs > 0 and bytes > 0 do
    local due = redis.call("ZRANGEBYSCORE", JOBS, LANES, NOW, "WITHSCORES", "LIMIT", 0, 16)
    if #due == 0 then return end
    local moved = {}
    for n = 1, #due, 2 do
      if due[n + 1] % 1 > 0 then
        redis.call("HINCRBY", BOOKKEEPING, LAPSES .. redis.sha1hex(due[n]), 1)
      end
      moved[n], moved[n + 1] = lane_of(due[n]) + due[n + 1] * FRACTION, due[n]
      jobs, bytes = jobs - 1, bytes - #due[n]
    end
    redis.call("ZADD", JOBS, unpack(moved))
  end
end

-- Returns the numbers of the urgent lanes, or of the others, that hold jobs and are not busy.
local function ready_lanes(is_urgent)
  local lanes, busy = {}, {}
  for _, lane in ipairs(cmsgpack.unpack(ARGV[6])) do
    if lane[2] == is_urgent then
      if not lane[1] then return lanes end
      busy[lane_number(lane[1], is_urgent)] = true
    end
  end
  local from, to = is_urgent and 0 or URGENT, is_urgent and URGENT or LANES
  while true do
    local first = redis.call("ZRANGEBYSCORE", JOBS, from, "(" .. to, "WITHSCORES", "LIMIT", 0, 1)
    if #first == 0 then return lanes end
    local lane = math.floor(first[2])
    if not busy[lane] then lanes[#lanes + 1] = lane end
    from = lane + 1
  end
end

-- Adds jobs from these lanes to `claimed`.
local function claim(lanes, claimed)
  local most, room, start = #claimed + MOST_JOBS, tonumber(ARGV[3]), math.floor(ARGV[4] * #lanes)
  while #lanes > 0 do
    local unfinished = {}
    for n = 1, #lanes do
      if room <= 0 or #claimed >= most then return end
      local lane = lanes[(start + n) % #lanes + 1]
      local jobs = redis.call("ZRANGEBYSCORE", JOBS, lane, "(" .. lane + 1, "LIMIT", 0, JOBS_PER_TURN)
      for _, job in ipairs(jobs) do
        redis.call("ZADD", JOBS, UNTIL, job)
        claimed[#claimed + 1] = job
        room = room - #job
      end
      if #jobs == JOBS_PER_TURN then unfinished[#unfinished + 1] = lane end
    end
    lanes = unfinished
  end
end

local claimed = {}
if redis.call("ZCOUNT", JOBS, "-inf", NOW) == 0 then return claimed end
sort_into_lanes()
claim(ready_lanes(true), claimed)
claim(ready_lanes(false), claimed)
return claimed

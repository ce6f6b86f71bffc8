#!lua
-- Takes the jobs of one shard that are due, by putting them off until the claim runs out.
--
-- KEYS[1]  the shard's jobs, scored by when each is due
-- ARGV     now, end of the claim (both in ms), most jobs, most bytes, a random fraction
-- Returns  the oldest jobs; then, if more are due, some of the tenants that had no turn

local JOBS, NOW, UNTIL = KEYS[1], ARGV[1], ARGV[2]
local MOST, BYTES = tonumber(ARGV[3]), tonumber(ARGV[4])
local SEARCH_JOBS, SEARCH_BYTES = 1000, 500000 -- how far to look past a backlog, each way
local claimed, served = {}, {}

-- A job starts with its tenant: a scan in plain, any other as the second item of a packed array.
local function tenant_of(job)
  if job:byte(1) == 115 then return job:sub(2, job:find("\254", 2, true) - 1) end
  local _, _, tenant = cmsgpack.unpack_limit(job, 2, 1)
  return tenant
end

local function claim(job)
  redis.call("ZADD", JOBS, UNTIL, job)
  claimed[#claimed + 1] = job
  served[tenant_of(job)] = true
  return #job
end

local room = BYTES
while room > 0 and #claimed < MOST do
  local due = redis.call("ZRANGEBYSCORE", JOBS, "-inf", NOW, "LIMIT", 0, 4)
  if #due == 0 then return claimed end
  for _, job in ipairs(due) do room = room - claim(job) end
end

-- One job for each tenant that waits behind the backlog, from a rank on towards the oldest.
local function search(rank)
  local last, bytes = math.max(0, rank - SEARCH_JOBS), SEARCH_BYTES
  while rank > last and bytes > 0 and room > 0 do
    local first = math.max(last, rank - 8)
    for _, job in ipairs(redis.call("ZRANGE", JOBS, first, rank - 1)) do
      bytes = bytes - #job
      if not served[tenant_of(job)] then room = room - claim(job) end
    end
    rank = first
  end
end

room = BYTES / 4
search(redis.call("ZCOUNT", JOBS, "-inf", NOW))
search(math.ceil(redis.call("ZCOUNT", JOBS, "-inf", NOW) * tonumber(ARGV[5])))
return claimed

#!lua
-- Takes the jobs of one shard that are due, by putting them off until the claim runs out.
--
-- KEYS[1]  the shard's jobs, scored by when each is due
-- ARGV     now, end of the claim (both in ms), most jobs, most bytes
-- Returns  the jobs, oldest first

local claimed, room = {}, tonumber(ARGV[4])
while room > 0 and #claimed < tonumber(ARGV[3]) do
  local due = redis.call("ZRANGEBYSCORE", KEYS[1], "-inf", ARGV[1], "LIMIT", 0, 4)
  if #due == 0 then break end
  for _, job in ipairs(due) do
    redis.call("ZADD", KEYS[1], ARGV[2], job)
    claimed[#claimed + 1] = job
    room = room - #job
  end
end
return claimed

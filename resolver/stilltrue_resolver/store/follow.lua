#!lua flags=no-writes
-- Reads rows and pages of the index, for several tenants of one shard, at one moment.
--
-- KEYS     the shard's offsets; then each tenant's rows and index
-- ARGV[1]  MessagePack: [whether to return the offsets, then for each tenant a read]
--            read  [row names, [[command, from, to, size], …], whether to follow links]
-- Returns  MessagePack: [offsets, then for each tenant [rows, pages, linked names, linked rows]]

local CHUNK = 4000 -- `unpack` fails near 8,000 values
local BYTES = 196 -- how MessagePack starts a short byte string
local call, byte, sub, min = redis.call, string.byte, string.sub, math.min

local function get(key, names)
  local count = #names
  if count == 0 then return names end
  local rows = call("HMGET", key, unpack(names, 1, min(CHUNK, count)))
  for first = CHUNK + 1, count, CHUNK do
    for n, row in ipairs(call("HMGET", key, unpack(names, first, min(first + CHUNK - 1, count)))) do
      rows[first + n - 1] = row
    end
  end
  return rows
end

-- A row whose first field is a byte string links to the row of that name.
local function links_in(rows)
  local names = {}
  for n = 1, #rows do
    if rows[n] then
      local kind, size = byte(rows[n], 2, 3)
      if kind == BYTES and size and size > 0 then names[#names + 1] = sub(rows[n], 4, 3 + size) end
    end
  end
  return names
end

local asked = cmsgpack.unpack(ARGV[1])
local found = { asked[1] and call("HGETALL", KEYS[1]) or {} }

for place = 2, #asked do
  local rows_key, index_key = KEYS[2 * place - 2], KEYS[2 * place - 1]
  local read = asked[place]
  local rows, pages = get(rows_key, read[1]), read[2]
  for n, span in ipairs(pages) do
    pages[n] = call(span[1], index_key, span[2], span[3], "LIMIT", 0, span[4])
  end
  local links = read[3] and links_in(rows) or {}
  found[place] = { rows, pages, links, get(rows_key, links) }
end
return cmsgpack.pack(found)

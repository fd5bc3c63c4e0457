#!lua flags=no-writes
-- ARGV: the reader's version and stamp, a JSON list of the prefixes of the parts that it follows,
-- then the parts and runs that it wants.
-- Replies {head, {part, runs, content}...} with those and with all that was written since that
-- version; or nil if the log does not lead back to it. With '' for that list, the parts and runs
-- that were written since come last, without their content.
local fields = read_head()
local changes = fields and changes_since(fields, ARGV[1], ARGV[2])
if not changes then return nil end
local catalog, followed = cjson.decode(fields[4]), ARGV[3] ~= '' and cjson.decode(ARGV[3])
local reply, done = {fields}, {}

local function add(part, runs)
  if done[part] == runs then return end
  done[part] = runs
  local kind, name = part:match('^(%a+):(.*)$')
  local content
  if kind == 'ids' then
    check_ids(name, catalog.ids[name + 1])
    local ids = {}
    for position = 1, #runs, 16 do
      local start, stop = struct.unpack('<i8i8', runs, position)
      for _, id in ipairs(redis.call('LRANGE', prefix .. part, start, stop - 1)) do
        ids[#ids + 1] = id
      end
    end
    content = cjson.encode(ids)
  elseif kind == 'array' and catalog.arrays[name] then
    content = redis.call('GET', prefix .. part) or refuse('DAMAGED', prefix .. part)
  elseif kind == 'table' and catalog.tables[name] then
    content = read_rows(name, catalog.tables[name], runs)
  end
  if content then reply[#reply + 1] = {part, runs, content} end
end

for i = 4, #ARGV, 2 do add(ARGV[i], ARGV[i + 1]) end
if not followed then
  reply[#reply + 1] = changes
  return reply
end
for i = 1, #changes, 2 do
  for _, start in ipairs(followed) do
    if changes[i]:sub(1, #start) == start then add(changes[i], changes[i + 1]) end
  end
end
return reply

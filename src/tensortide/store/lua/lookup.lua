#!lua flags=no-writes
-- ARGV: a mode's name, or '' and its number; then ids.
-- Replies nil without a model; {head} if it has an earlier format or no ids in that mode;
-- {head, positions of the unknown ids};
-- or {head, {}, stored rows, transform, {generation, carry}...}.
local fields = read_head()
if not fields then return nil end
if tonumber(fields[5]) < FORMAT then return {fields} end
local events, mode = cjson.decode(fields[3]).events, tonumber(ARGV[2])
for number, name in ipairs(events and events.modes or {}) do
  if name == ARGV[1] then mode = number - 1 end
end
local catalog, name = cjson.decode(fields[4]), 'factor/' .. tostring(mode)
local shape = catalog.tables[name]
if not shape or not catalog.ids[mode + 1] then return {fields} end
check_ids(mode, catalog.ids[mode + 1])

local runs, unknown = {}, {}
for i = 3, #ARGV do
  local row = redis.call('HGET', prefix .. 'index:' .. mode, ARGV[i])
  if row then
    runs[#runs + 1] = struct.pack('<i8i8', row, row + 1)
  else
    unknown[#unknown + 1] = i - 3
  end
end
if #unknown > 0 then return {fields, unknown} end

local arrays = prefix .. 'array:' .. name
local rows = table.concat(read_rows(name, shape, table.concat(runs)))
local transform = redis.call('GET', arrays .. '/transform')
  or refuse('DAMAGED', arrays .. '/transform')
local reply, sent = {fields, {}, rows, transform}, {}
local size = shape.row_bytes / shape.columns
for position = shape.row_bytes - size + 1, #rows, shape.row_bytes do
  local generation = struct.unpack(size == 4 and '<f' or '<d', rows, position)
  if not sent[generation] then
    sent[generation] = true
    local start = generation * #transform
    local carry = redis.call('GETRANGE', arrays .. '/carries', start, start + #transform - 1)
    if #carry ~= #transform then refuse('DAMAGED', arrays .. '/carries') end
    reply[#reply + 1] = {generation, carry}
  end
end
return reply

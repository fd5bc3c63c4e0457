#!lua flags=no-writes
-- ARGV: the tables of slots and of runs, or '' twice for rows alone; the columns of an entry; the
-- most entries of one row, or 0 for all; the mode whose ids follow, or '' if rows follow; as JSON,
-- the tables of freed rows to look at, with the sizes that the reader knows; then those ids or rows.
-- Replies nil without a model of this format, and else {version, stamp, the version in which the
-- table of runs was born, an int64 row (-1 if unknown) and length for each, the headers of all their
-- runs, those runs' entries, and for each table of freed rows those that it has gained, or nil if
-- it no longer has them all}. state/history.py describes the tables.
local fields = read_head()
if not fields or tonumber(fields[5]) < FORMAT then return nil end
local catalog = cjson.decode(fields[4])
local slots, runs = catalog.tables[ARGV[1]], catalog.tables[ARGV[2]]
local least_bytes, most, mode = 4 * (ARGV[3] - 3), tonumber(ARGV[4]), ARGV[5]
if mode ~= '' then check_ids(mode, catalog.ids[mode + 1] or 0) end

local pack, unpack_bytes, floor = struct.pack, struct.unpack, math.floor
local function read(name, shape, start, stop)
  local parts = read_rows(name, shape, pack('<i8i8', start, stop))
  return parts[2] and table.concat(parts) or parts[1]
end

-- Most runs are within so many rows, and take one read.
local SHORT = 24
local headers, entries = {}, {}
local function read_runs(at, left)
  while left > 0 do
    local bytes = read(ARGV[2], runs, at, at + SHORT)
    local previous, _, shape, stamp = unpack_bytes('<I4i4i4i4', bytes)
    local count, size = floor(shape / 4), least_bytes + 4 * (shape % 4)
    local taken = count < left and count or left
    local from, to = 16 + (count - taken) * size, 16 + count * size
    if to > #bytes then
      local skipped = floor(from / 16)
      bytes = read(ARGV[2], runs, at + skipped, at + math.ceil(to / 16))
      from, to = from - 16 * skipped, to - 16 * skipped
    end
    headers[#headers + 1] = pack('<i8i4i4', 0, 4 * taken + shape % 4, stamp)
    entries[#entries + 1] = bytes:sub(from + 1, to)
    at, left = at - previous, left - taken
  end
end

local index, found = prefix .. 'index:' .. mode, {}
for i = 7, #ARGV do
  local row = tonumber(mode == '' and ARGV[i] or redis.call('HGET', index, ARGV[i]) or -1)
  local count = 0
  if slots and row >= 0 and row < slots.size then
    local newest, _, _, length = unpack_bytes('<I4I4i4i4', read(ARGV[1], slots, row, row + 1))
    count = most > 0 and math.min(length, most) or length
    read_runs(runs.first + (newest - runs.first) % 2 ^ 32, count)
  end
  found[i - 6] = pack('<i8i8', row, count)
end
local freed = {}
for i, known in ipairs(cjson.decode(ARGV[6])) do
  local name, size = unpack(known)
  local shape = catalog.tables[name]
  freed[i] = ''
  if shape and shape.size > size then
    local gained = struct.pack('<i8i8', size, shape.size)
    freed[i] = shape.first <= size and table.concat(read_rows(name, shape, gained))
  end
end
local concat, born = table.concat, runs and runs.born or 0
return {fields[1], fields[2], born, concat(found), concat(headers), concat(entries), freed}

#!lua flags=no-writes
-- ARGV: the tables of slots and of entries, or '' twice for rows alone; the most entries of one
-- row, or 0 for all; the mode whose ids follow, or '' if rows follow; as JSON, the tables of freed
-- rows to look at, with the sizes that the reader knows; then those ids or rows.
-- Replies nil without a model of this format, and else {version, stamp, the version in which the
-- entries' table was born, an int64 row (-1 if unknown) and length for each, all their entries,
-- and for each table of freed rows those that it has gained, or nil if it no longer has them all}.
local fields = read_head()
if not fields or tonumber(fields[5]) < FORMAT then return nil end
local catalog = cjson.decode(fields[4])
local slots, entries = catalog.tables[ARGV[1]], catalog.tables[ARGV[2]]
local most, mode = tonumber(ARGV[3]), ARGV[4]
if mode ~= '' then check_ids(mode, catalog.ids[mode + 1] or 0) end

local index, found, runs = prefix .. 'index:' .. mode, {}, {}
for i = 6, #ARGV do
  local row = tonumber(mode == '' and ARGV[i] or redis.call('HGET', index, ARGV[i]) or -1)
  local count = 0
  if slots and row >= 0 and row < slots.size then
    local slot = read_rows(ARGV[1], slots, struct.pack('<i8i8', row, row + 1))[1]
    local start, length = struct.unpack('<i8i8', slot)
    count = most > 0 and math.min(length, most) or length
    runs[#runs + 1] = struct.pack('<i8i8', start + length - count, start + length)
  end
  found[i - 5] = struct.pack('<i8i8', row, count)
end
local content = entries and table.concat(read_rows(ARGV[2], entries, table.concat(runs))) or ''
local freed = {}
for i, known in ipairs(cjson.decode(ARGV[5])) do
  local name, size = unpack(known)
  local shape = catalog.tables[name]
  freed[i] = ''
  if shape and shape.size > size then
    local gained = struct.pack('<i8i8', size, shape.size)
    freed[i] = shape.first <= size and table.concat(read_rows(name, shape, gained))
  end
end
return {fields[1], fields[2], entries and entries.born or 0, table.concat(found), content, freed}

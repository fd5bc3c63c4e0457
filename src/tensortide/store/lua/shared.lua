-- Put in front of every script. KEYS[1] is {NAME}:head; all other keys share its hash tag.
local head = KEYS[1]
local prefix = head:sub(1, -5)
local log = prefix .. 'changes'

local function refuse(code, detail)
  error({err = code .. ' ' .. detail})
end

local function block_key(name, block)
  return string.format('%stable:%s:%d', prefix, name, block)
end

-- One byte more than its rows, so that a lost block that a write made anew is still too short.
local function block_length(shape)
  return shape.block_rows * shape.row_bytes + 1
end

-- Version, stamp, meta, catalog and format, or nil before the first commit.
local function read_head()
  local fields = redis.call('HMGET', head, 'version', 'stamp', 'meta', 'catalog', 'format')
  local format = fields[5]
  if not format then
    if redis.call('EXISTS', log, prefix .. 'ids:0') > 0 then refuse('DAMAGED', head) end
    return nil
  end
  if not format:match('^[1-9]%d*$') or tonumber(format) > FORMAT then refuse('FORMAT', format) end
  for i = 1, 4 do
    if not fields[i] then refuse('DAMAGED', head) end
  end
  return fields
end

local function check_ids(mode, count)
  local list, index = prefix .. 'ids:' .. mode, prefix .. 'index:' .. mode
  if redis.call('LLEN', list) ~= count then refuse('DAMAGED', list) end
  local vacant = redis.call('HGET', head, 'vacant:' .. mode) or 0
  if redis.call('HLEN', index) ~= count - vacant then refuse('DAMAGED', index) end
end

-- Redis is slow to turn a number into text, and offsets repeat.
local as_text = setmetatable({}, {__index = function(known, number)
  known[number] = string.format('%d', number)
  return known[number]
end})

-- Calls visit(key, offset, length) for the bytes of those rows in `runs` that the table holds.
local function each_span(name, shape, runs, visit)
  local block_rows, row_bytes = shape.block_rows, shape.row_bytes
  local first, size = shape.first, shape.size
  local unpack_run, block_start, key = struct.unpack, nil, nil
  for position = 1, #runs, 16 do
    local row, stop = unpack_run('<i8i8', runs, position)
    if row < first then row = first end
    if stop > size then stop = size end
    while row < stop do
      local inside = row % block_rows
      if row - inside ~= block_start then
        block_start = row - inside
        key = block_key(name, block_start / block_rows)
      end
      local count = stop - row
      if count > block_rows - inside then count = block_rows - inside end
      visit(key, inside * row_bytes, count * row_bytes)
      row = row + count
    end
  end
end

-- A list of strings, which together hold the rows.
local function read_rows(name, shape, runs)
  local spans, call, whole, checked = {}, redis.call, block_length(shape), nil
  each_span(name, shape, runs, function(key, offset, length)
    if key ~= checked and call('STRLEN', key) ~= whole then refuse('DAMAGED', key) end
    checked = key
    spans[#spans + 1] = call('GETRANGE', key, as_text[offset], as_text[offset + length - 1])
  end)
  return spans
end

-- The parts and runs written after a version, as a flat list; nil if the log does not lead back
-- to it. An entry of the log is the stamp that it follows, then parts and runs with their lengths.
local function changes_since(fields, version, stamp)
  if stamp == fields[2] then return {} end
  local behind = fields[1] - version
  if behind <= 0 or behind > redis.call('LLEN', log) then return nil end
  local entries, changes = redis.call('LRANGE', log, -behind, -1), {}
  if entries[1]:sub(1, 16) ~= stamp then return nil end
  for _, entry in ipairs(entries) do
    local position = 17
    while position <= #entry do
      local length = struct.unpack('<I4', entry, position)
      changes[#changes + 1] = entry:sub(position + 4, position + 3 + length)
      position = position + 4 + length
    end
  end
  return changes
end

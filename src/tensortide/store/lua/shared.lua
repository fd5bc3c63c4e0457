-- Put in front of every script. KEYS[1] is {NAME}:head; all other keys share its hash tag.
local head = KEYS[1]
local prefix = head:sub(1, -5)
local log, to_fold = prefix .. 'changes', prefix .. 'unfolded'
-- `read_head` sets this while the set `to_fold` names writes of the latest commit that are staged
-- and not yet in the tables.
local unfolded = nil
-- A patch is a sorted list of these, and then their bytes: a block, an offset in it, a length, and
-- where in the patch the bytes start.
local SPAN = '<I4I4I4I4'

local function refuse(code, detail)
  error({err = code .. ' ' .. detail})
end

local function block_key(name, block)
  return string.format('%stable:%s:%d', prefix, name, block)
end

local function staged_key(upload, name)
  return prefix .. 'staged:' .. upload .. ':' .. name
end

-- One byte more than its rows, so that a lost block that a write made anew is still too short.
local function block_length(shape)
  return shape.block_rows * shape.row_bytes + 1
end

-- Version, stamp, meta, catalog and format, or nil before the first commit.
local function read_head()
  local fields =
    redis.call('HMGET', head, 'version', 'stamp', 'meta', 'catalog', 'format', 'upload', 'patches')
  local format, upload, patches = fields[5], fields[6], fields[7]
  fields[6], fields[7] = nil, nil
  if not format then
    if redis.call('EXISTS', log, prefix .. 'ids:0') > 0 then refuse('DAMAGED', head) end
    return nil
  end
  if not format:match('^[1-9]%d*$') or tonumber(format) > FORMAT then refuse('FORMAT', format) end
  for i = 1, 4 do
    if not fields[i] then refuse('DAMAGED', head) end
  end
  if upload then
    if redis.call('EXISTS', to_fold) == 0 then refuse('DAMAGED', to_fold) end
    unfolded = {upload = upload, patches_json = patches, spans = {}}
  end
  return fields
end

local function check_ids(mode, count)
  local list, index = prefix .. 'ids:' .. mode, prefix .. 'index:' .. mode
  if redis.call('LLEN', list) ~= count then refuse('DAMAGED', list) end
  local vacant = redis.call('HGET', head, 'vacant:' .. mode) or 0
  if redis.call('HLEN', index) ~= count - vacant then refuse('DAMAGED', index) end
end

-- Calls visit(block, offset, length) for the bytes of those rows in `runs` that the table holds.
local function each_span(shape, runs, visit)
  local block_rows, row_bytes = shape.block_rows, shape.row_bytes
  local first, size = shape.first, shape.size
  local unpack_run = struct.unpack
  for position = 1, #runs, 16 do
    local row, stop = unpack_run('<i8i8', runs, position)
    if row < first then row = first end
    if stop > size then stop = size end
    while row < stop do
      local inside = row % block_rows
      local count = stop - row
      if count > block_rows - inside then count = block_rows - inside end
      visit((row - inside) / block_rows, inside * row_bytes, count * row_bytes)
      row = row + count
    end
  end
end

-- How many of `count` ascending numbers, of which `at(i)` is the i-th, are below `limit`.
local function count_below(count, at, limit)
  local low, high = 0, count
  while low < high do
    local middle = math.ceil((low + high) / 2)
    if at(middle) < limit then low = middle else high = middle - 1 end
  end
  return low
end

-- The key that holds a block, and if a patch to it is not yet folded: its key, its list of spans,
-- and the position there of the block's first.
local function find_block(name, block)
  local key = block_key(name, block)
  if not unfolded then return key end
  local whole = key:sub(#prefix + 1)
  if redis.call('SISMEMBER', to_fold, whole) == 1 then return staged_key(unfolded.upload, whole) end
  unfolded.patches = unfolded.patches or cjson.decode(unfolded.patches_json)
  local firsts = unfolded.patches[name] or {}
  local number = count_below(#firsts, function(i) return firsts[i] end, block + 1) - 1
  local patch = string.format('patch:%s:%d', name, number)
  local patch_key, spans = staged_key(unfolded.upload, patch), unfolded.spans[patch]
  if not spans then
    spans = ''
    if redis.call('SISMEMBER', to_fold, patch) == 1 then
      local size = redis.call('GETRANGE', patch_key, 12, 15)
      if size == '' then refuse('DAMAGED', patch_key) end
      spans = redis.call('GETRANGE', patch_key, 0, struct.unpack('<I4', size) - 1)
    end
    unfolded.spans[patch] = spans
  end
  local function block_of(i) return (struct.unpack('<I4', spans, 16 * i - 15)) end
  return key, patch_key, spans, 16 * count_below(#spans / 16, block_of, block) + 1
end

-- A list of strings, which together hold the rows. Call `read_head` first.
local function read_rows(name, shape, runs)
  local found, call, whole = {}, redis.call, block_length(shape)
  local last, key, patch_key, spans, first
  local function take(source, start, stop)
    if start < stop then
      found[#found + 1] = call('GETRANGE', source, start, stop - 1)
    end
  end
  each_span(shape, runs, function(block, start, length)
    if block ~= last then
      last, key, patch_key, spans, first = block, find_block(name, block)
      if call('STRLEN', key) ~= whole then refuse('DAMAGED', key) end
    end
    local stop = start + length
    for position = first or 1, spans and #spans or 0, 16 do
      local patched, offset, size, at = struct.unpack(SPAN, spans, position)
      if patched ~= block or offset >= stop then break end
      if offset + size > start then
        local from, to = math.max(start, offset), math.min(stop, offset + size)
        take(key, start, from)
        take(patch_key, at + from - offset, at + to - offset)
        start = to
      end
    end
    take(key, start, stop)
  end)
  return found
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

#!lua
-- Redis never undoes a script, so all that could refuse a write is checked before the first one.
-- It checks its memory itself: a script with the line above only starts if there is room, and is
-- then allowed to finish.
local writer, parent, stamp, version, meta, catalog_json, entry, log_length, staged, staged_count =
  unpack(ARGV, 1, 10)

local fields = read_head()
if fields and fields[2] == stamp then return end
if tonumber(redis.call('HGET', head, 'writer') or 0) > tonumber(writer) then
  refuse('SUPERSEDED', writer)
end
if fields and fields[2] ~= parent or not fields and version ~= '1' then
  refuse('ROLLEDBACK', fields and fields[1] or 0)
end
local arities = {
  DEL = 1, HDEL = 2, LPOP = 2, RPUSH = 2, SET = 2, HSET = 3, LSET = 3, LTRIM = 3, SETRANGE = 3,
}
for command, arity in pairs(arities) do
  if not redis.acl_check_cmd(command, unpack({log, '0', '0'}, 1, arity)) then
    refuse('ACL', 'does not allow this user ' .. command .. ' on ' .. prefix .. '*')
  end
end
for mode, count in ipairs(fields and cjson.decode(fields[4]).ids or {}) do
  check_ids(mode - 1, count)
end
staged_count = tonumber(staged_count)
if redis.call('LLEN', staged) ~= staged_count then refuse('UNSTAGED', 'an upload was lost') end

local tables, damaged = cjson.decode(catalog_json).tables, nil
local write = {}

function write.delete(key)
  redis.call('DEL', prefix .. key)
end

function write.block(name, block)
  local key = block_key(name, block)
  redis.call('DEL', key)
  redis.call('SETRANGE', key, block_length(tables[name]) - 1, '\0')
end

function write.table(name, runs, content)
  local position, call, whole = 1, redis.call, block_length(tables[name])
  each_span(name, tables[name], runs, function(key, offset, length)
    local rows = content:sub(position, position + length - 1)
    if call('SETRANGE', key, as_text[offset], rows) ~= whole then damaged = key end
    position = position + length
  end)
end

function write.array(name, _, content)
  redis.call('SET', prefix .. 'array:' .. name, content)
end

-- The id of a vacant row is empty, and is not in the index.
function write.ids(mode, runs, content)
  local list, index, call = prefix .. 'ids:' .. mode, prefix .. 'index:' .. mode, redis.call
  local ids, done, size = cjson.decode(content), 0, call('LLEN', list)
  for position = 1, #runs, 16 do
    local start, stop = struct.unpack('<i8i8', runs, position)
    while start < stop do
      -- Lua can pass on only a few thousand values at once.
      local count, rows = math.min(stop - start, 1000, start < size and size - start or 1000), {}
      local earlier = start < size and call('LRANGE', list, start, start + count - 1)
      for i = 1, count do
        local id, row = ids[done + i], string.format('%d', start + i - 1)
        if earlier and earlier[i] ~= id then
          -- An erased id may have come back in a row that was written before this one.
          if call('HGET', index, earlier[i]) == row then call('HDEL', index, earlier[i]) end
          call('LSET', list, row, id)
        end
        if id ~= '' then rows[#rows + 1], rows[#rows + 2] = id, row end
      end
      if not earlier then call('RPUSH', list, unpack(ids, done + 1, done + count)) end
      if #rows > 0 then call('HSET', index, unpack(rows)) end
      start, done = start + count, done + count
    end
  end
  call('HSET', head, 'vacant:' .. mode, call('LLEN', list) - call('HLEN', index))
end

-- Writes come four values each: a function above and its arguments.
for _ = 1, staged_count, 4 do
  local values = redis.call('LPOP', staged, 4)
  write[values[1]](unpack(values, 2))
end
for i = 11, #ARGV, 4 do write[ARGV[i]](unpack(ARGV, i + 1, i + 3)) end

redis.call('RPUSH', log, entry)
redis.call('LTRIM', log, -log_length, -1)
redis.call('HSET', head, 'format', FORMAT, 'writer', writer, 'version', version, 'stamp', stamp,
  'meta', meta, 'catalog', catalog_json)
if damaged then refuse('DAMAGED', damaged) end

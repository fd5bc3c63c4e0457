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
local arities = {DEL = 1, LPOP = 2, RPUSH = 2, SET = 2, HSET = 3, LTRIM = 3, SETRANGE = 3}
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

function write.ids(mode, runs, content)
  local ids, start = cjson.decode(content), struct.unpack('<i8', runs)
  -- Lua can pass on only a few thousand values at once.
  for from = 1, #ids, 1000 do
    local to, rows = math.min(from + 999, #ids), {}
    for i = from, to do
      rows[#rows + 1] = ids[i]
      rows[#rows + 1] = string.format('%d', start + i - 1)
    end
    redis.call('RPUSH', prefix .. 'ids:' .. mode, unpack(ids, from, to))
    redis.call('HSET', prefix .. 'index:' .. mode, unpack(rows))
  end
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

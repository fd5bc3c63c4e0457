-- Put in front of the scripts that write the model. A write has one of these names:
--   table:NAME:BLOCK  a whole block          array:NAME   a whole array
--   patch:NAME:N      spans of some blocks   ids:MODE:N   JSON pairs of a row and the ids from it on
--   delete:KEY        no content
-- Each function takes the rest of the name and the content, and returns the work that it has done,
-- counted in calls.
local call, write, tables, damaged = redis.call, {}, nil, nil

function write.delete(key)
  call('DEL', prefix .. key)
  return 1
end

function write.table(block, content)
  call('SET', prefix .. 'table:' .. block, content)
end

function write.array(name, content)
  call('SET', prefix .. 'array:' .. name, content)
end

function write.patch(patch, content)
  local name = patch:match('^(.*):')
  local whole, size = block_length(tables[name]), struct.unpack('<I4', content, 13)
  local unpack_span, sub, last, key = struct.unpack, string.sub, nil, nil
  for position = 1, size, 16 do
    local block, offset, length, at = unpack_span(SPAN, content, position)
    if block ~= last then last, key = block, block_key(name, block) end
    if call('SETRANGE', key, offset, sub(content, at + 1, at + length)) ~= whole then
      damaged = key
    end
  end
  return size / 16 + #content / 1024
end

-- The id of a vacant row is empty, and is not in the index.
function write.ids(piece, content)
  local mode = piece:match('^%d+')
  local list, index = prefix .. 'ids:' .. mode, prefix .. 'index:' .. mode
  local size = call('LLEN', list)
  for _, run in ipairs(cjson.decode(content)) do
    local start, ids, done = run[1], run[2], 0
    while done < #ids do
      -- Lua can pass on only a few thousand values at once.
      local count, rows = math.min(#ids - done, 1000, start < size and size - start or 1000), {}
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

local function apply(name, content)
  local kind, rest = name:match('^(%a+):(.*)$')
  return write[kind](rest, content)
end

-- A block or an array only changes its key, so that its bytes never pass through Lua.
local function apply_staged(upload, name)
  local kind, key = name:match('^%a+'), staged_key(upload, name)
  if kind == 'delete' then return apply(name) end
  if call('EXISTS', key) == 0 then refuse('DAMAGED', key) end
  if kind == 'table' or kind == 'array' then
    call('RENAME', key, prefix .. name)
    return 3
  end
  return apply(name, call('GETDEL', key))
end

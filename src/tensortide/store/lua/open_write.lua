#!lua flags=allow-oom
-- Changes the log of open events. ARGV is an action below and its arguments.
local about, blocks = prefix .. 'open', prefix .. 'open:blocks'
local call, actions = redis.call, {}

local function keys_of(block)
  return about .. ':records:' .. block, about .. ':ids:' .. block
end

local function size_of(block)
  local records, ids = keys_of(block)
  return call('STRLEN', records) + call('STRLEN', ids)
end

local function drop(block)
  call('HINCRBY', about, 'bytes', 0 - size_of(block))
  call('DEL', keys_of(block))
  call('ZREM', blocks, block)
end

local function is_superseded(writer)
  return tonumber(call('HGET', head, 'writer') or 0) > tonumber(writer)
end

local function offsets()
  return call('HGETALL', about .. ':offsets')
end

function actions.clear()
  for _, block in ipairs(call('ZRANGE', blocks, 0, -1)) do call('DEL', keys_of(block)) end
  call('DEL', about, blocks, about .. ':offsets')
end

-- The log stays if it came from the same topics and settings, and lacks nothing that waits.
function actions.begin(writer, epoch, basis, settled, modes)
  if is_superseded(writer) then return end
  local old = call('HMGET', about, 'basis', 'settled')
  if old[1] ~= basis or tonumber(old[2]) > tonumber(settled) then
    actions.clear()
    call('HSET', about, 'generation', epoch, 'basis', basis, 'settled', settled, 'modes', modes)
  end
  call('HSET', about, 'epoch', epoch)
end

-- `spans` is JSON: for each source, the offset that the sender takes the log to have reached, and
-- the one that these events reach. Records and ids follow in pairs. Replies nil to another epoch,
-- and else {1 if the events were added, the offsets}.
function actions.append(epoch, block_bytes, most_bytes, spans, ...)
  if call('HGET', about, 'epoch') ~= epoch then return nil end
  spans = cjson.decode(spans)
  for source, span in pairs(spans) do
    local reached = tonumber(call('HGET', about .. ':offsets', source) or 0)
    if reached > tonumber(span[1]) then return {0, offsets()} end
    -- Redis has gone back. The replay that follows fills the hole.
    if reached < tonumber(span[1]) then call('HSET', about, 'basis', '') end
  end
  local pieces, block = {...}, call('ZRANGE', blocks, -1, -1)[1]
  for i = 1, #pieces, 2 do
    if not block or size_of(block) >= tonumber(block_bytes) then
      -- A string that has grown holds as much room again, until it is set anew.
      for _, key in ipairs(block and {keys_of(block)} or {}) do
        call('SET', key, call('GET', key) or '')
      end
      block = string.format('%d', call('HINCRBY', about, 'block', 1))
      call('ZADD', blocks, block, block)
    end
    local records, ids = keys_of(block)
    call('APPEND', records, pieces[i])
    call('APPEND', ids, pieces[i + 1])
    call('HINCRBY', about, 'bytes', #pieces[i] + #pieces[i + 1])
  end
  for source, span in pairs(spans) do call('HSET', about .. ':offsets', source, span[2]) end
  for _ = 2, call('ZCARD', blocks) do
    if tonumber(call('HGET', about, 'bytes')) <= tonumber(most_bytes) then break end
    drop(call('ZRANGE', blocks, 0, 0)[1])
  end
  return {1, offsets()}
end

-- Drops the blocks that the sender has read whole, up to `length` bytes of records in block
-- `last`, except those in the JSON list `kept`.
function actions.trim(epoch, generation, settled, last, length, kept)
  local now = call('HMGET', about, 'epoch', 'generation')
  if now[1] ~= epoch or now[2] ~= generation then return end
  local is_kept = {}
  for _, block in ipairs(cjson.decode(kept)) do is_kept[block] = true end
  is_kept[tonumber(last)] = is_kept[tonumber(last)] or
    call('STRLEN', (keys_of(last))) ~= tonumber(length)
  for _, block in ipairs(call('ZRANGE', blocks, 0, last, 'BYSCORE')) do
    if not is_kept[tonumber(block)] then drop(block) end
  end
  call('HSET', about, 'settled', settled)
end

function actions.blank(epoch, block, ids)
  local _, key = keys_of(block)
  if call('HGET', about, 'epoch') == epoch and call('STRLEN', key) >= #ids then
    call('SETRANGE', key, 0, ids)
  end
end

function actions.alert(epoch, alerts)
  if call('HGET', about, 'epoch') == epoch then call('HSET', about, 'alerts', alerts) end
end

return actions[ARGV[1]](unpack(ARGV, 2))

#!lua flags=allow-oom
-- Changes the log of open events. ARGV is an action below and its arguments.
local about, blocks = prefix .. 'open', prefix .. 'open:blocks'
local call, actions = redis.call, {}

local function keys_of(block)
  return about .. ':records:' .. block, about .. ':ids:' .. block, about .. ':spans:' .. block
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
  local pieces, block, noted = {...}, call('ZRANGE', blocks, -1, -1)[1], nil
  for i = 1, #pieces, 2 do
    if not block or size_of(block) >= tonumber(block_bytes) then
      -- A string that has grown holds as much room again, until it is set anew.
      for _, key in ipairs(block and {unpack({keys_of(block)}, 1, 2)} or {}) do
        call('SET', key, call('GET', key) or '')
      end
      block = string.format('%d', call('HINCRBY', about, 'block', 1))
      call('ZADD', blocks, block, block)
    end
    local records, ids, held = keys_of(block)
    for source, span in pairs(block ~= noted and spans or {}) do
      local earlier = call('HGET', held, source)
      call('HSET', held, source, (earlier and earlier:match('%d+') or span[1]) .. ' ' .. span[2])
    end
    noted = block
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

-- Whether an offset from `first` to before `stop` is needed. The ascending `bounds` are in turn
-- where needed offsets begin and stop, and the last begins a span without an end.
local function is_needed(bounds, first, stop)
  local low, high = 0, #bounds
  while low < high do
    local middle = math.ceil((low + high) / 2)
    if bounds[middle] <= first then low = middle else high = middle - 1 end
  end
  return low % 2 == 1 or bounds[low + 1] < stop
end

local function holds_any(block, needed)
  local held = call('HGETALL', (select(3, keys_of(block))))
  for i = 1, #held, 2 do
    local first, stop = held[i + 1]:match('(%d+) (%d+)')
    if is_needed(needed[held[i] + 1] or {0}, tonumber(first), tonumber(stop)) then return true end
  end
end

-- Drops the blocks without a needed offset. `needed` is JSON, with each source's bounds.
function actions.trim(epoch, settled, needed)
  if call('HGET', about, 'epoch') ~= epoch then return end
  needed = cjson.decode(needed)
  for _, block in ipairs(call('ZRANGE', blocks, 0, -1)) do
    if not holds_any(block, needed) then drop(block) end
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

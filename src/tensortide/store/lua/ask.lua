#!lua
-- ARGV: a request's token, for how many seconds it is kept, and the request or ''.
-- Replies with its answer if there is one, and else with whether Redis holds the request.
local token, requests = ARGV[1], prefix .. 'requests'
local answer = redis.call('GET', prefix .. 'answer:' .. token)
if answer then return answer end
if ARGV[3] ~= '' then redis.call('HSET', requests, token, ARGV[3]) end
redis.call('EXPIRE', requests, ARGV[2])
return redis.call('HEXISTS', requests, token)

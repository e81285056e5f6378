% Reads pilotd's bus with JeroMQ and JSON alone. Untested: it has not been run in MATLAB.
% JeroMQ needs TCP, so set publish = "tcp://127.0.0.1:5556" under [bus].
javaaddpath('jeromq.jar');
context = org.zeromq.ZContext();
socket = context.createSocket(org.zeromq.SocketType.SUB);
socket.setReceiveTimeOut(500);  % so that Ctrl-C works
endpoint = 'tcp://127.0.0.1:5556';
socket.connect(endpoint);
socket.subscribe('health/');  % published every second, so it serves as a heartbeat
socket.subscribe('intent/');
socket.subscribe('signal/ecg/');
lastReceived = tic;
while true
    topic = char(socket.recvStr());
    if isempty(topic)
        if toc(lastReceived) > 30
            % The daemon's host may have lost power, which leaves the old connection open.
            socket.disconnect(endpoint);
            socket.connect(endpoint);
            lastReceived = tic;
        end
        continue;
    end
    lastReceived = tic;
    message = jsondecode(char(socket.recvStr()));
    if strcmp(topic, 'health/'), continue; end
    if socket.hasReceiveMore()
        numbers = typecast(socket.recv(), 'double');  % signal/ is always float64
        stamps = numbers(1:message.n);
        values = reshape(numbers(message.n + 1:end), message.channels, message.n)';
        fprintf('%s %.3f %g\n', topic, stamps(end), values(end, 1));
    elseif message.valid
        fprintf('%s %.3f %s\n', topic, message.t, message.label);
    else
        fprintf('%s %.3f invalid: %s\n', topic, message.t, message.reason);
    end
end

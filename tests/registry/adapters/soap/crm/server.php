<?php
// The service behind crm.wsdl. PHP's SoapServer reads the requests and writes the replies.
class Crm {
    private $seen = [];

    function Auth($header) { $this->seen[] = "$header->Branch/" . strrev($header->Key); }

    function Security($header) { $this->seen[] = $header->UsernameToken->Username . "/" . strrev($header->UsernameToken->Password); }

    function Pay($request) {
        if ($request->account == "closed") {
            $code = str_contains($_SERVER["CONTENT_TYPE"], "soap+xml") ? "Sender" : "Client";
            throw new SoapFault($code, "The account is closed.", null, (object) ["since" => "2020"]);
        }
        file_put_contents(getenv("LEDGER"), "$request->amount\n", FILE_APPEND);
        if ($request->account == "crash") {  // As Axis reports an exception.
            throw new SoapFault("Server", "java.lang.NullPointerException", null, (object) ["hostname" => "crm-1"]);
        }
        return ["amount" => $request->amount, "line" => [1], "seen" => implode(" ", [$request->account, ...$this->seen])];
    }

    function Add($a, $b) { return $a + $b; }

    function Twice($lines) { return array_merge($lines, $lines); }
}

$server = new SoapServer(__DIR__ . "/crm.wsdl", ["cache_wsdl" => WSDL_CACHE_NONE]);
$server->setClass("Crm");
$server->handle();
